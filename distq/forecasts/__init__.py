"""When waiting work will start, and how past work would have fared under other limits."""
