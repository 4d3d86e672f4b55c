"""A coordinator that sends itself a signal just before a chosen write to its run folder."""
