-- A task's states, and the only moves between them.
--
--   deferred  It is not due, and has no room and no place among the waiters.
--   held      It waits for room.
--   admitted  It has its room, and has been handed to its runner with its devices. One that a
--             cycle has admitted may first wait for a worker.
--   running   Its runner has been seen to work on it.
--   stopping  Its runner is being told to stop it. It has its room until it really has stopped.
--   ended     Nothing is left of it but its record: see history.lua.
local TRANSITIONS = {
  new = { defer = "deferred", hold = "held", start = "running" },
  deferred = { defer = "deferred", hold = "held", start = "running", finish = "ended" },
  held = { admit = "admitted", start = "running", finish = "ended" },
  admitted = {
    start = "running",
    hold = "held",
    defer = "deferred",
    stop = "stopping",
    finish = "ended",
  },
  running = {
    retry = "admitted",
    hold = "held",
    defer = "deferred",
    stop = "stopping",
    finish = "ended",
  },
  stopping = { resume = "running", hold = "held", stop = "stopping", finish = "ended" },
  ended = {},
}

local states = {}

function states.has_room(task)
  return task.state == "admitted" or task.state == "running" or task.state == "stopping"
end

function states.move(task, event)
  task.state = TRANSITIONS[task.state][event]
    or error(task.key .. " cannot " .. event .. " while it is " .. task.state)
end

return states
