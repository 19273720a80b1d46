-- How the types of account differ. limits/accounts.py gives each account its type.
--
--   own_wait_queue  Waiters for it queue by themselves, with the amounts that they request.
--                   Otherwise all accounts of its kind share a wait queue, as any of them might do.
--   on_equal        The setting `throttledOnEqual` applies.
--   reported        The bridges are told when its usage or limits change.
--   in_cohort       Its room also depends on other accounts: see share.lua.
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
  if stored then
    return types[stored]
  end
  local is_throttle, is_share =
    string.find(name, "^%a*Throttle/"), string.find(name, "^ClusterQueue/")
  return types[is_throttle and "throttle" or is_share and "share" or "cluster"]
end

return account_types
