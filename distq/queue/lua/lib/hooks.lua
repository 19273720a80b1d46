-- Where a keyspace's extensions join the queue's state machine. Each hook is a list of functions.
return {
  -- (key, entry, cause) Returns true if it has put the key elsewhere than ready or backoff.
  divert = {},
  -- (keys, reply) May add to the reply of the pop that has leased them.
  leased = {},
  -- (key, entry) Takes over when a lease ends as done.
  finished = {},
  -- (key, cause) The key has become dead.
  died = {},
  -- (key) An operator has removed the key.
  removed = {},
  -- () Returns true if it has more to do at the next pop.
  before_pop = {},
  -- (has_changed) The queue is paused or resumed. Returns true if it must be called again.
  paused = {},
  -- Not functions, but the keys that the scheduler itself depends on. No operator removes them.
  control_keys = {},
}
