"""From files and dicts to checked, typed objects."""
