"""The columnar snapshot and the one cycle that runs over it. Pure: no I/O and no clock."""
