"""Format 2 is 0.2.0's with ``per``, rates, windows or fair turns. Format 3 only added to it."""

STEPS = ()
