"""A partition in Redis: its objects, decisions, log and ledger, and the calls that change them."""
