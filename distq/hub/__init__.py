"""One partition's objects, decisions and ledger in memory, and the questions asked of them."""
