-- How the types of account differ. quota/accounts.py gives each account its type.
--
--   own_wait_queue  Waiters for it queue by themselves, with the amounts that they request.
--                   Otherwise all accounts of its kind share a wait queue, as any of them might do.
--   on_equal        The setting `throttledOnEqual` applies.
--   reported        The bridges are told when its usage or limits change.
--   in_cohort       Its room also depends on other accounts: see cohorts.lua.
--   freed, raised   The causes that moves are counted under, when usage falls and limits change.
local types = {
  throttle = {
    own_wait_queue = true,
    on_equal = true,
    reported = true,
    freed = "quota_freed",
    raised = "threshold_changed",
  },
  share = {
    own_wait_queue = true,
    in_cohort = true,
    freed = "quota_freed",
    raised = "threshold_changed",
  },
  cluster = { freed = "capacity_freed", raised = "cluster_capacity_changed" },
}

local account_types = {}

-- An account that is deleted, or whose limits do not decode, has no `stored` type. It goes by name.
function account_types.of(name, stored)
  return types[stored
    or string.find(name, "^%a*Throttle/") and "throttle"
    or string.find(name, "^ClusterQueue/") and "share"
    or "cluster"]
end

return account_types
