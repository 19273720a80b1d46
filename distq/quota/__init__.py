"""Limits and who is counted against them: accounts, throttles, the ledger and the wait queues."""
