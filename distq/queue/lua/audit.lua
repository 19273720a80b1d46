-- audit: check one page of a queue's keys. Each is judged in one step, so a busy queue passes.
-- Request part ("entries", "waiters" or a place), cursor
-- Reply   {cursor, breaches = [text]}
-- include queue/lua/state.lua
local breaches, part = {}, request.part
local function breach(key, text)
  breaches[#breaches + 1] = key .. ": " .. text
end

local function check_entry(key, entry)
  if not redis.call("ZSCORE", PLACES[entry.state], member_of(key, entry)) then
    breach(key, "its entry says " .. entry.state .. ", but it is not there")
  end
  for _, event in ipairs(entry.note.events or {}) do
    if not redis.call("ZSCORE", K.waiters, waiter_of(key, entry, event)) then
      breach(key, "it is parked on " .. event .. ", which would not wake it")
    end
  end
end

local function check_waiter(member)
  local length, start = string.match(member, "^(%d+):()")
  local event = string.sub(member, start, start + length - 1)
  local key = string.sub(member, start + length + TICK_WIDTH)
  local entry = load_entry(key)
  if not entry or entry.state ~= "parked" or waiter_of(key, entry, event) ~= member then
    breach(key, "it is listed as waiting for " .. event .. ", but is not parked on it")
  end
end

local function check_member(member)
  local key = part == "ready" and string.sub(member, TICK_WIDTH + 1) or member
  local entry = load_entry(key)
  if not entry then
    breach(key, "it is in " .. part .. ", but has no entry")
  elseif entry.state ~= part or member_of(key, entry) ~= member then
    breach(key, "it is in " .. part .. ", besides its place in " .. entry.state)
  end
end

local command, source = "ZSCAN", PLACES[part] or K.waiters
if part == "entries" then
  command, source = "HSCAN", K.entries
end
local page = redis.call(command, source, request.cursor, "COUNT", 500)
for i = 1, #page[2], 2 do
  if part == "entries" then
    check_entry(page[2][i], decode(page[2][i + 1]))
  elseif part == "waiters" then
    check_waiter(page[2][i])
  else
    check_member(page[2][i])
  end
end
return { cursor = tostring(page[1]), breaches = breaches }
