"""What may leave a station, the budget that it spends, and the ledger of what has left."""
