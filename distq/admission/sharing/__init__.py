"""Who may start in a cohort of shares, and at whose cost."""
