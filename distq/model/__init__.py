"""The types that every profile shares. Fields carry the API server's defaults."""
