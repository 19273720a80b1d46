-- Which throttles select a task. limits/throttles.py does the same for the work that has a cycle.
--
--   rules  hash  "<namespace or *> <label=value or nothing>" -> {throttle: its rule}, as JSON
--                "of <throttle>" -> the fields that have its rule
--                "per <label>" -> likewise, for the throttles with that `per`
--                "labels <namespace>" -> that Namespace's labels
--
-- A rule is what `Throttle.rule` gives. Each of its terms is stored under the values of one label
-- that it needs, so a workload is compared only with the throttles that may select it. A
-- namespace's label has a tilde before it.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local NOTHING = {}

local selection = {}
local fields

call.on_start(function()
  fields = {}
end)

local function read(names)
  local unread = {}
  for _, name in ipairs(names) do
    unread[#unread + 1] = fields[name] == nil and name or nil
  end
  for first = 1, #unread, 1000 do
    local last = math.min(first + 999, #unread)
    for i, text in ipairs(redis.call("HMGET", K.rules, unpack(unread, first, last))) do
      fields[unread[first + i - 1]] = text and util.decode_constant(text)
    end
  end
  return fields[names[1]]
end

-- `selector` is a Kubernetes label selector.
function selection.matches(selector, labels)
  for key, value in pairs(selector.matchLabels or NOTHING) do
    if labels[key] ~= value then
      return false
    end
  end
  for _, requirement in ipairs(selector.matchExpressions or NOTHING) do
    local value = labels[requirement.key]
    local is_found = value ~= nil and not (requirement.values or NOTHING)[1]
    for _, listed in ipairs(requirement.values or NOTHING) do
      is_found = is_found or listed == value
    end
    if is_found ~= (requirement.operator == "In" or requirement.operator == "Exists") then
      return false
    end
  end
  return true
end

local function labels_of(namespace)
  return read({ "labels " .. namespace }) or { ["kubernetes.io/metadata.name"] = namespace }
end

-- The rules in these fields, by throttle.
function selection.rules_in(names)
  local rules = {}
  read(names)
  for _, name in ipairs(names) do
    for key, rule in pairs(fields[name] or NOTHING) do
      rules[key] = rule
    end
  end
  return rules
end

function selection.with_per(label)
  return selection.rules_in({ "per " .. label })
end

-- Returns the account that the throttle charges, if any, and whether it cannot be understood.
local function account_under(key, rule, namespace, labels)
  local is_malformed = false
  for _, term in ipairs(rule.terms) do
    if not term.namespaces or selection.matches(term.namespaces, labels_of(namespace)) then
      if term.malformed then
        is_malformed = true
      elseif
        selection.matches(term.pods or NOTHING, labels) and (not rule.per or labels[rule.per])
      then
        local account = rule.per and key .. "/" .. util.quote(labels[rule.per]) or key
        return account, is_malformed or rule.malformed
      end
    end
  end
  return nil, is_malformed
end

-- Returns the accounts, the tenant if it takes turns, whether a throttle is malformed, and the
-- label by which it takes turns.
function selection.of(namespace, labels)
  local names = { namespace .. " ", "* " }
  for key, value in pairs(meta.fields.has_keyed_rules and labels or NOTHING) do
    names[#names + 1] = namespace .. " " .. key .. "=" .. value
    names[#names + 1] = "* " .. key .. "=" .. value
  end
  for key, value in pairs(meta.fields.has_namespace_rules and labels_of(namespace) or NOTHING) do
    names[#names + 1] = "* ~" .. key .. "=" .. value
  end
  local accounts, throttler = {}, meta.fields.throttler_name or "kube-throttler"
  local fair_by, fair_key, is_malformed = meta.fields.fair_by or "", nil, false
  for key, rule in pairs(selection.rules_in(names)) do
    if rule.throttler == throttler then
      local account, is_bad = account_under(key, rule, namespace, labels)
      accounts[#accounts + 1], is_malformed = account, is_malformed or is_bad
      if account and rule.share_by then
        local team = labels[rule.share_by]
        accounts[#accounts + 1] = key
          .. "/"
          .. (team and rule.shares[team] and util.quote(team) or "*")
      end
      if account and rule.fair_by and (not fair_key or key < fair_key) then
        fair_by, fair_key = rule.fair_by, key
      end
    end
  end
  return accounts, fair_by ~= "" and (labels[fair_by] or namespace) or nil, is_malformed, fair_by
end

local function write(name, value)
  fields[name] = value and next(value) and value or false
  if fields[name] then
    redis.call("HSET", K.rules, name, cjson.encode(value))
  else
    redis.call("HDEL", K.rules, name)
  end
end

-- A term's `needs` lists its choices of "label=value" texts. The least crowded one is taken.
local function fields_for(term, scope)
  local best, least = { "" }, math.huge
  for _, choice in ipairs(term.needs or NOTHING) do
    local crowd = redis.call("HSTRLEN", K.rules, scope .. choice[1])
    if crowd < least then
      best, least = choice, crowd
    end
  end
  if best[1] ~= "" then
    meta.set(string.find(best[1], "^~") and "has_namespace_rules" or "has_keyed_rules", "1")
  end
  return best
end

-- `rule` is nil for a throttle that is deleted.
function selection.set_throttle(key, rule)
  local listed, scope = {}, (string.match(key, "^Throttle/([^/]+)") or "*") .. " "
  for _, name in ipairs(read({ "of " .. key }) or NOTHING) do
    local rules = selection.rules_in({ name })
    rules[key] = nil
    write(name, rules)
  end
  for _, term in ipairs(rule and rule.terms or NOTHING) do
    for _, label in ipairs(fields_for(term, scope)) do
      listed[#listed + 1] = scope .. label
    end
    term.needs = nil
  end
  listed[#listed + 1] = rule and rule.per and "per " .. rule.per or nil
  for _, name in ipairs(listed) do
    local rules = selection.rules_in({ name })
    rules[key] = rule
    write(name, rules)
  end
  write("of " .. key, listed)
end

function selection.set_namespace(name, labels)
  write("labels " .. name, labels)
end

return selection
