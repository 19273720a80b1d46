"""distq's own kinds: Jobs on Pools of RQ workers."""
