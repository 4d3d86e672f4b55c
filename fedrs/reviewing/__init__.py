"""`fedrs review`: which labels to check, and what to label next."""
