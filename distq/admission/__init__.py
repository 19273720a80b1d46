"""Who may start now: plans, gangs, serving the wait queues, and what a change has outdated."""
