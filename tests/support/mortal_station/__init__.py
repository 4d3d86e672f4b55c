"""A station that sends itself a signal just before it replaces a file of its budget or its ledger."""
