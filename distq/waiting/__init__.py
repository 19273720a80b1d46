"""Who waits and in what order: the wait tree, turns and nominations."""
