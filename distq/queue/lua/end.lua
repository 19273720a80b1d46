-- end: end leases by one plan (see `end_lease`). A lease that has passed on changes nothing.
-- Request keys, tokens (beside them), plan; limited and bucket, as in `delay`;
--         intend: only record the plan, unless there is one, for `done` to carry out
-- Reply   {lost = [positions in keys, from 0]}
-- include queue/lua/settle.lua
-- include queue/lua/limiter.lua
local lost, plan = {}, request.plan
if plan.to == "done" then
  return { lost = finish_leases(request.keys, request.tokens) }
end
plan.at = now
for i, key in ipairs(request.keys) do
  local entry = held_entry(key, request.tokens[i])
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
