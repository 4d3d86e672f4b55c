"""How things travel: tensor chunks, spools, gRPC settings, access control and the ledger."""
