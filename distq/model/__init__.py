"""The types that every dialect shares. Fields carry the API server's defaults."""
