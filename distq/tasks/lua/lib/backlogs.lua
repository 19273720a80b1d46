-- Caps on how many tasks may wait for an account. The tree counts its own tasks, so this has only
-- the others.
--
--   backlogs  hash  account -> how many held tasks that need a cycle wait for it
--                   "booked <account>" -> {a booking's id: [how many, until when]}, as JSON
--
-- Tasks that are stored in several steps, or by a user's pipeline, *book* their places first. So a
-- batch is refused whole, and no other producer can take those places meanwhile.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local stored = require("tasks.lua.lib.stored")

local NOTHING = {}

local backlogs = {}

-- The task needs a cycle, and waits for these accounts. With nil, it no longer does.
function backlogs.note(task, accounts)
  for change, names in pairs({ [-1] = task.backlogs, [1] = accounts }) do
    for _, name in ipairs(names) do
      if redis.call("HINCRBY", K.backlogs, name, util.int(change)) <= 0 then
        redis.call("HDEL", K.backlogs, name)
      end
    end
  end
  task.backlogs = util.or_nil(accounts)
  stored.save(task)
end

local function bookings_on(name)
  local bookings = cjson.decode(redis.call("HGET", K.backlogs, "booked " .. name) or "{}")
  for id, booking in pairs(bookings) do
    bookings[id] = booking[2] > call.now and booking or nil
  end
  return bookings
end

-- With no `count`, admitted tasks count too, as they would pile up on a queue with no workers.
local function length(account)
  local name = account.name
  local sum = require("waiting.lua.lib.places").count_of(name)
    + (tonumber(redis.call("HGET", K.backlogs, name)) or 0)
    + (account.limits.pods and 0 or (account.used.pods or 0) / 1000)
  for _, booking in pairs(bookings_on(name)) do
    sum = sum + booking[1]
  end
  return sum
end

-- Add a new task to `coming`, which has a number for each account that has a cap.
function backlogs.expect(task, coming)
  for _, name in ipairs(require("tasks.lua.lib.routes").under_throttles(task).accounts) do
    if ledger.account(name).options.max_waiting then
      coming[name] = (coming[name] or 0) + 1
    end
  end
  return coming
end

-- Returns {account, max_waiting} if what is `coming` would pass a cap.
function backlogs.too_long(coming)
  for name, count in pairs(coming) do
    local account = ledger.account(name)
    if length(account) + count > account.options.max_waiting then
      return { account = name, max_waiting = account.options.max_waiting }
    end
  end
end

-- `booking` is {id, lasts}. With the sign -1, the places are used or given up.
function backlogs.book(booking, coming, sign)
  for name, count in pairs(coming) do
    local bookings = bookings_on(name)
    local total = (bookings[booking.id] or NOTHING)[1] or 0
    total = total + sign * count
    bookings[booking.id] = total > 0 and { total, call.now + booking.lasts } or nil
    util.write_hash(
      K.backlogs,
      { ["booked " .. name] = next(bookings) and cjson.encode(bookings) or false }
    )
  end
end

return backlogs
