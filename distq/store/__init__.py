"""A partition in Redis: objects, decisions, the change log, the ledger and the commit."""
