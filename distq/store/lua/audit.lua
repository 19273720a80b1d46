-- audit: check one page of the store. Each key is judged in one step, so a busy store passes.
-- Request part (a name below), cursor; or part "undecided" and keys [[key, version, its gang]]
-- Reply   {cursor, breaches = [text]}
-- include store/lua/jobs.lua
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
  local claim = load_claim(key)
  if claim.wait and not load_entry(key) then
    breach(key, "it waits for room, but is not in the queue")
  end
  for _, line in ipairs(lines_of(claim.wait or {})) do
    if not redis.call("ZSCORE", K.lines, line_member(line, key, claim.wait)) then
      breach(key, "it waits for " .. line .. ", but is not in its line")
    end
  end
  for cluster in pairs(claim.reserved) do
    if not redis.call("ZSCORE", K.reservations, reservation_member(cluster, key, claim)) then
      breach(key, "no status would end its reservation on " .. cluster)
    end
  end
end

local function check_waiter(member)
  local key = string.match(member, "%S+$")
  local wait = load_claim(key).wait or {}
  for _, line in ipairs(lines_of(wait)) do
    if line_member(line, key, wait) == member then
      return
    end
  end
  breach(key, "it is in a line that it does not wait in")
end

local function check_reservation(member)
  local cluster, key = string.match(member, "^(%S+) %S+ (%S+)$")
  local claim = load_claim(key)
  if not claim.reserved[cluster] or reservation_member(cluster, key, claim) ~= member then
    breach(key, "it is listed with a reservation on " .. cluster .. " that it does not have")
  end
end

local function check_opening(line)
  if not load_entry(LINE_KEY) then
    breach(line, "its line is open, but nobody is asked to serve it")
  end
end

local function check_job(key)
  has_object(key, "a job's record")
  if not redis.call("ZSCORE", K.checks, key) or not load_entry(BRIDGE_KEY) then
    breach(key, "nobody would notice the end of this job")
  end
end

if request.part == "undecided" then
  for _, job in ipairs(request.keys) do
    local key, version, gang = unpack(job)
    if version_of(key) == version and not load_entry(key) and not load_entry(gang) then
      breach(key, "it has no decision, and is not in the queue")
    end
  end
  return { cursor = "0", breaches = breaches }
end

local command, source, check = unpack(({
  objects = { "HSCAN", K.objects, function(key) has_object(key, "a manifest") end },
  versions = { "HSCAN", K.versions, function(key) has_object(key, "a version") end },
  decisions = { "HSCAN", K.decisions, function(key) has_object(key, "a decision") end },
  claims = { "HSCAN", K.claims, check_claim },
  lines = { "ZSCAN", K.lines, check_waiter },
  reservations = { "ZSCAN", K.reservations, check_reservation },
  jobs = { "HSCAN", K.jobs, check_job },
  opened = { "HSCAN", K.opened, check_opening },
})[request.part])
local page = redis.call(command, source, request.cursor, "COUNT", 500)
for i = 1, #page[2], 2 do
  check(page[2][i])
end
return { cursor = tostring(page[1]), breaches = breaches }
