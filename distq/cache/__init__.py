"""One partition in memory, and the decisions that are assumed before they are committed."""
