# Prometheus rules. Every replica reports the partition's figures, hence max and not sum.
groups:
  - name: distq
    rules:
      - record: distq:ready_keys
        expr: max by (job, namespace) (distq_queue_depth{queue="scheduler", state="ready"})
      - alert: DistqNoLeader
        expr: max by (job) (distq_leader) == 0
        for: 1m
        annotations: {summary: "No process leads, so no timer fires and no change is followed up."}
      - alert: DistqRedisDown
        expr: max by (job) (distq_redis_up) == 0
        for: 1m
        annotations: {summary: No replica can reach Redis.}
      - alert: DistqLimitsLost
        expr: max by (job) (distq_limits_lost) == 1
        annotations: {summary: "Redis has lost the limits, so new work is held. Apply them again."}
      - alert: DistqReplicaLost
        expr: max by (job) (distq_replicas_lost) > 0
        for: 5m
        annotations: {summary: "Writes go on without one of Redis's replicas, so a failover could lose them."}
      - alert: DistqBacklog
        expr: max by (job, queue) (distq_queue_oldest_seconds) > 120
        for: 5m
        annotations: {summary: "Ready keys are not taken. See `distq top`, and whether the queue is paused."}
      - alert: DistqDeadKeys
        expr: max by (job, queue) (distq_queue_depth{state="dead"}) > 0
        annotations: {summary: "A key kills or stalls its workers, or does not decode. See `distq queue show`."}
      - alert: DistqStalled
        expr: distq_stalled == 1
        for: 1m
        annotations: {summary: A process is stuck in a cycle and has passed its work on. Restart it.}
      - alert: DistqUndecodableRows
        expr: max by (job) (distq_undecodable_rows) > 0
        annotations: {summary: "A stored row does not decode, and may hold work back. See `distq check`."}
      - alert: DistqLeasesLapsing
        expr: max by (job, queue) (increase(distq_lapsed_leases_total[15m])) > 0
        for: 30m
        annotations: {summary: Workers keep dying or stalling while they hold keys.}
      - alert: DistqStale
        expr: max by (job) (distq_stale_kinds) > 0
        for: 2m
        annotations: {summary: "A kind cannot be watched, so decisions rest on an old copy or are held back. See `distq status`."}
      - alert: DistqDeliveriesFailing
        expr: max by (job) (distq_queue_depth{queue="outbox", state="backoff"}) > 0
        for: 15m
        annotations: {summary: "The API server keeps refusing writes. See `distq status`."}
