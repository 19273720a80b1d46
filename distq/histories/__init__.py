"""What is kept of tasks that have ended: a record of each, and totals by label and day."""
