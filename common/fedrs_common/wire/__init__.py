"""Tensors as bytes: codecs, chunks, spools and the ledger."""
