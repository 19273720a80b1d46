-- The call that is running: its arguments, its time, and what is left to do when it ends.
--
-- The second argument is the envelope, as JSON:
--   request          what the command is given
--   format           the stored format that the caller reads and writes
--   migrating        the position that the migration must be at, if the caller is one
--   now              the time in ms, if the caller has a clock that stands in for the server's
--   durable          a WAIT follows the script
--   replicas         for how many, if the caller would have that follow the server's replicas
--   counted          how many the caller has found, on a server that hides them from scripts
--   knows_limits     whether the caller has seen that the keyspace has limits, if it keeps track
--   caller, number   who calls and for which time, if the script must not run twice
--
-- `call` has these fields:
--   envelope, server_time, server_now, now
--   reply            the command's result as JSON, then the blobs that it has attached
--   is_long          set by work that has taken long, for a command that can leave the rest to its
--                    next call
local call = {}
local starters, flushers = {}, {}
local arguments, made, postponed

function call.start(its_arguments)
  local envelope, time = cjson.decode(its_arguments[2]), redis.call("TIME")
  local server_now = time[1] * 1000 + math.floor(time[2] / 1000)
  call.envelope, call.server_time, call.server_now = envelope, time, server_now
  call.now, call.reply, call.is_long = envelope.now or server_now, { "" }, false
  arguments, made, postponed = its_arguments, nil, {}
  for i = 1, #starters do
    starters[i]()
  end
end

-- A module outlives the call, so it gives a function that sets all its state anew for each.
function call.on_start(starter)
  starter()
  starters[#starters + 1] = starter
end

function call.blob(position)
  return arguments[position] or made[-position]
end

-- Returns its position.
function call.add_blob(blob)
  made = made or {}
  made[#made + 1] = blob
  return -#made
end

function call.attach(blob)
  local reply = call.reply
  reply[#reply + 1] = blob or ""
end

-- A module that gathers its writes gives a function that makes them. These run in the reverse of
-- the order in which the modules load, so each may still use the modules that it requires.
function call.on_flush(flusher)
  flushers[#flushers + 1] = flusher
end

-- Work that must wait until the command's own changes are all made, such as handing on freed room.
function call.postpone(work)
  postponed[#postponed + 1] = work
end

function call.run_postponed()
  while postponed[1] do
    table.remove(postponed, 1)()
  end
end

-- This follows every command. One that must see the result may also call it earlier.
function call.flush()
  call.run_postponed()
  for i = #flushers, 1, -1 do
    flushers[i]()
  end
end

return call
