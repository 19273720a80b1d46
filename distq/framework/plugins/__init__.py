"""The filters that several profiles share."""
