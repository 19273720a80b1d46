"""The dashboard and its JSON API. It needs the extra ``web``."""
