# docker compose up --scale worker=3, then: docker compose run --rm --no-deps worker apply examples/
x-distq: &distq
  build: {context: ., dockerfile: workers/Dockerfile}
  environment: {DISTQ_REDIS_URL: "redis://redis:6379/0"}
  depends_on:
    redis: {condition: service_healthy}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-ready: &ready
  test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9090); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
  interval: 10s

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
    restart: unless-stopped
  leader:
    <<: *distq
    command: [leader, --metrics-port, "9090"]
    healthcheck: *ready
  worker:
    <<: *distq
    command: [worker, --no-leader, --metrics-port, "9090"]
    healthcheck: *ready
  dashboard:  # `docker compose logs dashboard` has its link, with the token.
    <<: *distq
    command: [serve, --address, 0.0.0.0]
    environment: {DISTQ_REDIS_URL: "redis://redis:6379/0", DISTQ_TOKEN: "${DISTQ_TOKEN:-}"}
    ports: ["127.0.0.1:8765:8765"]
  rq-worker:  # Serves distq.pool("default", slots=1).
    <<: *distq
    entrypoint: [rq]
    command: [worker, default, --with-scheduler]
    environment: {RQ_REDIS_URL: "redis://redis:6379/0"}

volumes:
  redis:
