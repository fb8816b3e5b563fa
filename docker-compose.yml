# The API, Redis and one CPU worker. This file has not been run: no Docker engine was at hand.
# With no accounts, Tilewalk listens on loopback only, so the services share the host's network.
x-tilewalk: &tilewalk
  build: .
  network_mode: host
  restart: unless-stopped
  init: true
  depends_on: [redis]
  environment:
    TILEWALK_BROKER_URL: redis://127.0.0.1:6380/0
  volumes:
    - data:/data

services:
  api:
    <<: *tilewalk
    command: [serve, --no-worker]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/readyz').raise_for_status()"]

  worker:
    <<: *tilewalk
    command: [worker, --device, cpu]
    stop_grace_period: 20s

  redis:
    image: redis:7-alpine
    network_mode: host
    restart: unless-stopped
    # Messages only wake workers, so nothing needs saving.
    command: [redis-server, --bind, 127.0.0.1, --port, "6380", --save, ""]

volumes:
  data:
