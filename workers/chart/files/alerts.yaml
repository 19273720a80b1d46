# Prometheus rules. Every replica reports the partition's figures, hence max and not sum.
# An installation is a `job` and a `namespace`, if Prometheus gives its targets those labels.
groups:
  - name: distq
    rules:
      - record: distq:ready_keys
        expr: max by (job, namespace) (distq_queue_depth{queue="scheduler", state="ready"})

      - alert: DistqWorkersDown
        expr: absent(distq_worker == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker answers a scrape, so work that needs a decision waits. Start one."}
      # absent() cannot see that one partition has lost its workers while another has some.
      - alert: DistqWorkersGone
        expr: >-
          max by (job, namespace, partition) (max_over_time(distq_worker[1h])) == 1
          unless max by (job, namespace, partition) (distq_worker) == 1
          and on () (max(distq_worker) == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "This partition had workers within the hour, and has none now. Start one."}
      - alert: DistqNoLeader
        expr: max by (job, namespace, partition) (distq_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No process leads, so no timer fires and no change is followed up."}
      - alert: DistqRedisDown
        expr: max by (job, namespace, partition) (distq_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: No replica can reach Redis.}
      - alert: DistqLimitsLost
        expr: max by (job, namespace, partition) (distq_limits_lost) == 1
        labels: {severity: critical}
        annotations: {summary: "Redis has lost the limits, so new work is held. Apply them again."}
      # A worker that starts after a loss cannot know of it, but Prometheus can.
      - alert: DistqLimitsGone
        expr: >-
          max by (job, namespace, partition) (distq_limits) == 0
          and max by (job, namespace, partition) (max_over_time(distq_limits[1h])) > 0
          unless max by (job, namespace, partition) (distq_limits_lost) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "There were limits within the hour, and now work runs without any. Apply them again."}

      - alert: DistqNothingAdmitted
        expr: >-
          max by (job, namespace, partition) (distq_longest_wait_seconds) > 1800
          unless max by (job, namespace, partition) (increase(distq_job_wait_seconds_count[30m])) > 0
          unless max by (job, namespace, partition) (increase(distq_workload_wait_seconds_count[30m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Work waits, and none has been admitted for half an hour. See `distq status`."}
      - alert: DistqShareAdmitsNothing
        expr: >-
          max by (job, namespace, partition, share) (distq_share_waiters) > 0
          unless max by (job, namespace, partition, share) (distq_share_used) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Work waits in this share, and for half an hour none of it has run. See `distq explain`."}
      # Only the leader reports these. Looking back keeps the alert on while another takes over.
      - alert: DistqTenantWaiting
        expr: max by (job, namespace, partition, tenant) (max_over_time(distq_tenant_wait_seconds[5m])) > 3600
        labels: {severity: warning}
        annotations: {summary: "Some of this tenant's work has waited for over an hour. See `distq status`."}
      # One large preemption has left the window before the alert fires.
      - alert: DistqEvictionStorm
        expr: >-
          sum by (job, namespace, partition) (increase(distq_evictions_total[5m])) > 10
          and sum by (job, namespace, partition) (increase(distq_evictions_total[5m]))
          > sum by (job, namespace, partition) (increase(distq_workload_wait_seconds_count[5m])) / 4
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "For every four workloads that are scheduled, more than one is evicted. See the shares in `distq status`."}
      - alert: DistqBacklog
        expr: max by (job, namespace, partition, queue) (distq_queue_oldest_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Ready keys are not taken. See `distq top`, and whether the queue is paused."}

      - alert: DistqReplicaLost
        expr: max by (job, namespace, partition) (distq_replicas_lost) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Writes go on without one of Redis's replicas, so a failover could lose them."}
      - alert: DistqDeadKeys
        expr: max by (job, namespace, partition, queue) (distq_queue_depth{state="dead"}) > 0
        labels: {severity: warning}
        annotations: {summary: "A key kills or stalls its workers, or does not decode. See `distq queue show`."}
      - alert: DistqStalled
        expr: distq_stalled == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: A process is stuck in a cycle and has passed its work on. Restart it.}
      - alert: DistqUndecodableRows
        expr: max by (job, namespace, partition) (distq_undecodable_rows) > 0
        labels: {severity: warning}
        annotations: {summary: "A stored row does not decode, and may hold work back. See `distq check`."}
      - alert: DistqLeasesLapsing
        expr: max by (job, namespace, partition, queue) (increase(distq_lapsed_leases_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Workers keep dying or stalling while they hold keys.}
      - alert: DistqStale
        expr: max by (job, namespace, partition) (distq_stale_kinds) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A kind cannot be watched, so decisions rest on an old copy or are held back. See `distq status`."}
      - alert: DistqDeliveriesFailing
        expr: max by (job, namespace, partition) (distq_queue_depth{queue="outbox", state="backoff"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The API server keeps refusing writes. See `distq status`."}
