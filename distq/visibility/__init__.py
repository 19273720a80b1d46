"""Answers for people and for monitoring. Nothing here changes a partition."""
