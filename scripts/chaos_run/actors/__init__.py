"""The processes that use distq, as its users would."""
