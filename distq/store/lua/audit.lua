-- audit: check one page of the store. Each key is judged in one step, so a busy store passes.
-- Request part (a name below), cursor; or part "undecided" and keys [[key, version]]
-- Reply   {cursor, breaches = [text]}
-- include store/lua/line.lua
local breaches = {}
local function breach(key, text)
  breaches[#breaches + 1] = key .. ": " .. text
end

local function has_object(key, what)
  if redis.call("HEXISTS", K.objects, key) == 0 or version_of(key) == "" then
    breach(key, "it has " .. what .. ", but no whole object")
  end
end

local function check_claim(key)
  has_object(key, "a claim")
  local wait = load_claim(key).wait
  if wait and not load_entry(key) then
    breach(key, "it waits for room, but is not in the queue")
  end
  if wait and not wait.turn and not wait.resting then
    local listed = redis.call("ZSCORE", K.lines, line_member(key, wait))
    if not listed or not redis.call("ZSCORE", K.asks, ask_member(key, wait)) then
      breach(key, "it waits for " .. wait.account .. ", but is not in its line")
    end
  end
end

local function listing_check(member_for)
  return function(member)
    local key = string.match(member, "%S+$")
    local wait = load_claim(key).wait
    if not wait or wait.turn or wait.resting or member_for(key, wait) ~= member then
      breach(key, "it is in a line that it does not wait in")
    end
  end
end

if request.part == "undecided" then
  for _, job in ipairs(request.keys) do
    if version_of(job[1]) == job[2] and not load_entry(job[1]) then
      breach(job[1], "it has no decision, and is not in the queue")
    end
  end
  return { cursor = "0", breaches = breaches }
end

local command, source, check = unpack(({
  objects = { "HSCAN", K.objects, function(key) has_object(key, "a manifest") end },
  versions = { "HSCAN", K.versions, function(key) has_object(key, "a version") end },
  decisions = { "HSCAN", K.decisions, function(key) has_object(key, "a decision") end },
  claims = { "HSCAN", K.claims, check_claim },
  lines = { "ZSCAN", K.lines, listing_check(line_member) },
  asks = { "ZSCAN", K.asks, listing_check(ask_member) },
})[request.part])
local page = redis.call(command, source, request.cursor, "COUNT", 500)
for i = 1, #page[2], 2 do
  check(page[2][i])
end
return { cursor = tostring(page[1]), breaches = breaches }
