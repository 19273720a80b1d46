"""What a limit is and whether a request fits, and the ledger of who holds how much."""
