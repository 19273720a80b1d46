"""The Django app is not ``distq`` itself, whose ``migrations`` Django would take for its own."""
