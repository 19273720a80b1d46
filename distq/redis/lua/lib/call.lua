-- The call that is running: its arguments, its time, and what is left to do when it ends.
--
-- ARGV[1] is the envelope, as JSON:
--   request          what the command is given
--   format           the stored format that the caller reads and writes
--   migrating        the position that the migration must be at, if the caller is one
--   now              the time in ms, if the caller has a clock that stands in for the server's
--   durable          a WAIT follows the script
--   caller, number   who calls and for which time, if the script must not run twice
local envelope, time = cjson.decode(ARGV[1]), redis.call("TIME")
local server_now = time[1] * 1000 + math.floor(time[2] / 1000)

local made = {}
local call = {
  envelope = envelope,
  server_time = time,
  server_now = server_now,
  now = envelope.now or server_now,
  -- The command's result as JSON, then the blobs that it has attached.
  reply = { "" },
  -- Set by work that has taken long, for a command that can leave the rest to its next call.
  is_long = false,
}

function call.blob(position)
  return ARGV[position] or made[-position]
end

-- Returns its position.
function call.add_blob(blob)
  made[#made + 1] = blob
  return -#made
end

function call.attach(blob)
  local reply = call.reply
  reply[#reply + 1] = blob or ""
end

-- A module that gathers its writes gives a function that makes them. These run in the reverse of
-- the order in which the modules load, so each may still use the modules that it requires.
local flushers = {}

function call.on_flush(flusher)
  flushers[#flushers + 1] = flusher
end

-- Work that must wait until the command's own changes are all made, such as handing on freed room.
local postponed = {}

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
