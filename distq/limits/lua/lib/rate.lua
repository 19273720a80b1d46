-- A limit on how much may be spent in any interval: of starts, or of a resource. A task's part is
-- reserved until it really starts, and is dated then: see tasks/lua/lib/starts.lua.
--
-- An account's `rate` is {limits = [{resource, interval, most}], kinds = the meters that any step
-- of its schedule needs, shares}. With `shares`, which has a fraction for each team's word, a
-- workload is also charged to its team's account, "<throttle>/<word>".
--
-- A meter's `paced_until` is when all that was admitted would have been, at an even pace. Work that
-- borrows waits for that time, and so does all work just after a back-off. It then takes the room
-- bit by bit, and not in one burst.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local meters = require("limits.lua.lib.meters")

local RATE, NOTHING = "@rate", {}
-- Timers fire a little late, and the pace makes up for so much of that.
local MOST_SLACK_MS = 100

local rate = {}

local function kind_of(resource, interval, most)
  return {
    resource = resource,
    interval = interval + 0,
    most = most,
    name = string.format("%s %d", resource, interval),
    reserved_as = resource == RATE and RATE or RATE .. " " .. resource,
  }
end

-- Raises unless what was read from Redis is a step's rates.
function rate.decode(stored)
  local own = { limits = {}, kinds = {}, shares = stored.shares, interval = math.huge }
  for i, kind in ipairs(stored.meters) do
    own.kinds[i], own.has_units = kind_of(unpack(kind)), own.has_units or kind[1] ~= RATE
  end
  for i, limit in ipairs(stored.limits) do
    own.limits[i] = kind_of(limit[1], limit[2], limit[3] + 0)
    own.interval = math.min(own.interval, limit[2])
  end
  return own
end

function rate.is_share(account)
  return account.owner and account.rate and account.rate.shares
end

local function used(account, limit)
  return meters.of(account.name, limit).total + (account.reserved[limit.reserved_as] or 0)
end

-- The end of the account's back-off, or of its throttle's, if that was lately. Otherwise 0.
function rate.closed_until(account)
  if meta.number("closed_until") + meters.RESUMES_FOR_MS <= call.now or rate.is_share(account) then
    return 0
  end
  local of_owner = account.owner and meters.record(account.owner).closed_until or 0
  return math.max(meters.record(account.name).closed_until, of_owner)
end

-- Until when the account admits nothing, whatever its size, and why.
function rate.closure(account)
  local closed_until, own, at = rate.closed_until(account), account.rate, 0
  if closed_until > call.now then
    return closed_until, "backing-off"
  end
  for _, limit in ipairs(closed_until > 0 and own and own.limits or NOTHING) do
    if limit.interval == own.interval then
      local longest = math.min(limit.interval, meters.RESUMES_FOR_MS)
      local paced = math.ceil(meters.of(account.name, limit).paced_until)
      at = math.max(at, math.min(paced, closed_until + longest))
    end
  end
  return at > call.now and at or nil, "resuming"
end

-- How much of its part of a limit a team has left. It is not above 0 if the team borrows.
function rate.unused(account, limit)
  local part = account.rate.shares[string.sub(account.name, #account.owner + 2)] or 0
  return math.ceil(part * limit.most) - used(account, limit)
end

-- Whether a throttle has no room left but what is `owed` to some teams.
function rate.is_all_owed(whole, limit, owed)
  return used(whole, limit) + owed >= limit.most
end

local function may_borrow_at(account)
  local at = 0
  for _, limit in ipairs(account.rate.limits) do
    local unused = rate.unused(account, limit)
    if unused <= 0 then
      local paced = math.ceil(meters.of(account.owner, limit).paced_until)
      local has_own_at = meters.falls_by(meters.of(account.name, limit), 1 - unused)
      at = math.max(at, math.min(paced, has_own_at or paced))
    end
  end
  return at > call.now and at or nil
end

function rate.shortage(account, wanted, kept)
  if rate.is_share(account) then
    local at = may_borrow_at(account)
    return at and RATE, at, "borrowing"
  end
  local others, is_short, latest = kept[account.name] or NOTHING, false, 0
  for _, limit in ipairs(account.rate.limits) do
    local amount = wanted[limit.resource]
    local lacking = amount
      and used(account, limit) + amount + (others[limit.resource] or 0) - limit.most
    if lacking and lacking > 0 then
      local at = meters.falls_by(meters.of(account.name, limit), lacking)
      is_short, latest = true, latest and at and math.max(latest, at)
    end
  end
  if is_short then
    return RATE, latest, "rate"
  end
end

function rate.never_fits(account, wanted)
  for _, limit in ipairs(account.rate.limits) do
    if (wanted[limit.resource] or 0) + 0 > limit.most then
      return limit.resource
    end
  end
end

-- These amounts are admitted now. A negative one is given back.
function rate.pace(account, amounts)
  local own, closed_until = account.rate, rate.closed_until(account)
  local is_paced = own.shares and not account.owner
    or closed_until + meters.RESUMES_FOR_MS > call.now
  for _, limit in ipairs(is_paced and own.limits or NOTHING) do
    local meter, slack =
      meters.of(account.name, limit), math.min(limit.interval / 100, MOST_SLACK_MS)
    local length = limit.interval * (amounts[limit.resource] or 0) / math.max(limit.most, 1)
    local from = math.max(meter.paced_until, call.now - slack, closed_until)
    -- The meter itself holds work back for a debt.
    meter.paced_until = math.max(math.min(from + length, from + limit.interval), 0)
    meters.save(account.name, own.kinds)
  end
end

-- These amounts were spent at that time.
function rate.spend(account, amounts, at)
  for _, kind in ipairs(account.rate.kinds) do
    if amounts[kind.resource] then
      meters.add(meters.of(account.name, kind), at, amounts[kind.resource] + 0)
    end
  end
  meters.save(account.name, account.rate.kinds)
end

-- What goes beyond a rate is dated as if it were spent in the intervals to come, one after another.
local function add_with_debt(meter, amount, most)
  local rest = math.min(amount, most - meter.total % most)
  local last = (amount - rest) % most
  for _, part in ipairs({ rest, amount - rest - last, last }) do
    local later = part > 0 and math.ceil((meter.total + part) / most) - 1
    if later then
      meters.add(meter, math.min(call.now + later * meter.interval, 2 ^ 43), part)
    end
  end
end

-- What was spent `at` a time turns out to have cost so much `more`, or with negative amounts less.
function rate.correct(account, more, at)
  local most = {}
  for _, limit in ipairs(rate.is_share(account) and NOTHING or account.rate.limits) do
    most[limit.name] = limit.most > 0 and limit.most or nil
  end
  for _, kind in ipairs(account.rate.kinds) do
    local meter, amount = meters.of(account.name, kind), more[kind.resource] or 0
    if amount < 0 then
      meters.refund(meter, at, -amount)
    elseif amount > 0 then
      add_with_debt(meter, amount, most[kind.name] or 2 ^ 53)
    end
  end
  meters.save(account.name, account.rate.kinds)
  rate.pace(account, more)
end

-- The account admits nothing until then. Returns whether it was open.
function rate.close(account, time)
  local record = meters.record(account.name)
  local was_open = record.closed_until <= call.now
  record.closed_until = math.max(record.closed_until, time)
  meta.set("closed_until", math.max(meta.number("closed_until"), time))
  meters.save(account.name, account.rate and account.rate.kinds or NOTHING)
  return was_open
end

function rate.reopen(account)
  meters.record(account.name).closed_until = 0
  meters.save(account.name, NOTHING)
end

return rate
