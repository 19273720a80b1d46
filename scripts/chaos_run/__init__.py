"""The chaos run: actors work, faults strike, and a checker reads what the actors recorded."""
