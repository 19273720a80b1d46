"""The processes: the worker, the leader, and both in one thread for a simulation."""
