-- resign: give up the lead, so that another need not wait for the term to run out.
-- Request candidate
-- Resent  Only the leader can resign, so it does nothing.
if redis.call("GET", K.leader) == request.candidate then
  redis.call("DEL", K.leader)
end
