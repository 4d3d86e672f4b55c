"""What a station gets out of a run: the model, its own report, and the audit of what has left."""
