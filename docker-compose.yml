# docker compose up --scale worker=3, then `distq apply examples/` on the host.
x-distq: &distq
  build: {context: ., dockerfile: workers/Dockerfile}
  environment: {DISTQ_REDIS_URL: "redis://redis:6379/0"}
  depends_on:
    redis: {condition: service_healthy}
  restart: unless-stopped

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
  leader:
    <<: *distq
    command: [leader]
  worker:
    <<: *distq
    command: [worker, --no-leader]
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
