-- end: end leases by one plan (see `end_lease`). A lease that has passed on changes nothing.
-- Request leases [[key, token]], plan; limited and bucket, as in `delay`;
--         intend: only record the plan, unless there is one, for `done` to carry out
-- Reply   {lost = [positions in leases, from 0]}
-- include queue/lua/settle.lua
-- include queue/lua/limiter.lua
local lost, plan = {}, request.plan
plan.at = now
for i, lease in ipairs(request.leases) do
  local key = lease[1]
  local entry = held_entry(key, lease[2])
  if not entry then
    lost[#lost + 1] = i - 1
  elseif request.intend then
    entry.note.plan = entry.note.plan or plan
    save_entry(key, entry)
  else
    if request.limited then
      plan.backoff = rate_limit(key, plan.backoff, request.bucket)
    end
    end_lease(key, entry, plan)
  end
end
return { lost = lost }
