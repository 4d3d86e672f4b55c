"""What a run has, whether it solves editions or trains rounds: its setup, its requests, its scores and its failures."""
