"""The plugins that all dialects share."""
