-- A task that runs `within` another would wait for ever for room that only its parent has. So the
-- parent, which is waiting too, lends its own room, to one such task at a time.
--
-- The parent has `borrower`, a key, and `next_borrowers`. The borrower has `is_lent_to`. It is
-- charged like any task, and is only spared the check of what its parent holds.
local amounts = require("limits.lua.lib.amounts")
local concurrency = require("limits.lua.lib.concurrency")
local ledger = require("limits.lua.lib.ledger")
local allocations = require("store.lua.lib.allocations")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")

local NOTHING = {}

local loans = {}

local function parent_of(task)
  local parent = stored.load(task.within)
  return parent and states.has_room(parent) and parent or nil
end

-- Returns the names of the exemptions that a loan would give, and an account of which the task asks
-- more than its parent has.
local function overlap(task, route)
  local held, exemptions, too_much = allocations.load(task.within).held, {}, nil
  for _, name in ipairs(route.accounts) do
    for resource, amount in pairs(held[name] and route.demand or NOTHING) do
      if ledger.account(name).limits[resource] and held[name][resource] then
        exemptions[#exemptions + 1] = concurrency.exemption(name, resource)
        too_much = too_much or amounts.exceeds(amount, held[name][resource]) and name or nil
      end
    end
  end
  return exemptions, too_much
end

-- What the task shares with its parent and cannot borrow, if anything. A cycle knows of no loans,
-- and devices cannot be lent.
function loans.conflict(task, route)
  local parent = parent_of(task)
  local exemptions, too_much = overlap(task, route)
  local share = require("tasks.lua.lib.routes").share_of
  if not parent or too_much then
    return parent and too_much
  elseif share(task) and share(task) == share(parent) then
    return share(task)
  elseif route.pool and route.name == parent.pool and parent.devices then
    return "Pool/" .. route.name
  end
  return not route.name and exemptions[1] and "a throttle" or nil
end

-- Borrow the parent's room, or else queue for that. Returns the exemptions, if any.
function loans.borrow(task, route)
  local parent, exemptions, too_much = parent_of(task), overlap(task, route)
  task.is_lent_to = nil
  if too_much or not (parent and exemptions[1]) then
    return nil
  end
  stored.save(parent)
  if not (parent.borrower and parent.borrower ~= task.key and stored.load(parent.borrower)) then
    parent.borrower, task.is_lent_to = task.key, true
    return exemptions
  elseif not task.is_next_borrower then
    parent.next_borrowers, task.is_next_borrower = parent.next_borrowers or {}, true
    table.insert(parent.next_borrowers, task.key)
  end
end

-- Whether the task counts on room that its parent no longer has.
function loans.is_void(task)
  return task.is_lent_to and not parent_of(task)
end

function loans.give_back(task)
  local parent = task.is_lent_to and parent_of(task)
  if not parent then
    return
  end
  local keys = parent.next_borrowers or {}
  parent.borrower = nil
  while keys[1] and not parent.borrower do
    local other = stored.load(table.remove(keys, 1))
    if other and other.state == "held" then
      require("tasks.lua.lib.lifecycle").reconsider(other)
    end
  end
  parent.next_borrowers = keys[1] and keys or nil
  stored.save(parent)
end

return loans
