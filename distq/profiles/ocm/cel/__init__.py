"""OCM's CEL selectors. Only ``selectors`` may be imported without the extra ``cel``."""
