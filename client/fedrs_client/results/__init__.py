"""What a station gets out of a run: the model, its own report, and its ledger."""
