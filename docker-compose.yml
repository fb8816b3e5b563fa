# A lab on one machine. docs/operating.md has the steps. The images have not been built.
name: tilewalk

x-settings: &settings
  TILEWALK_BROKER_URL: redis://redis:6379/0
  TILEWALK_DATABASE_URL: postgresql://tilewalk@postgres:5432/tilewalk
  # Apart from the URL, so that it may hold any character.
  PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}

x-tilewalk: &tilewalk
  build: .
  restart: unless-stopped
  init: true
  environment: *settings
  env_file:
    - path: tilewalk.env # any other TILEWALK_ settings
      required: false
  volumes:
    - data:/data
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  stop_grace_period: 30s # to commit the slice in hand

x-worker: &worker
  <<: *tilewalk
  healthcheck: { disable: true } # it has no port; /v1/devices shows its state

services:
  api:
    <<: *tilewalk
    command: [serve, --host, 0.0.0.0, --no-worker]
    ports:
      - ${TILEWALK_PUBLISH:-127.0.0.1:8000}:8000

  worker:
    <<: *worker
    command: [worker, --device, cpu]

  cuda-worker:
    <<: *worker
    profiles: [cuda]
    build:
      context: .
      args: { EXTRAS: "[torch]", PACKAGES: gcc libc6-dev } # torch.compile needs a C compiler
    command: [worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  ipu-worker:
    <<: *worker
    profiles: [ipu]
    build:
      context: .
      dockerfile: Dockerfile.ipu
    command: [worker, --device, "ipu:0"]
    # For a PCIe card. A Pod needs the host's network, and so a worker started apart from this file.
    devices:
      - ${IPU_DEVICE:-/dev/ipu0}
      - ${IPU_DEVICE:-/dev/ipu0}_ex
      - ${IPU_DEVICE:-/dev/ipu0}_mem
    cap_add: [IPC_LOCK]
    ulimits: { memlock: -1 }

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Messages only wake workers, so nothing needs saving.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  postgres:
    image: postgres:15-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: tilewalk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tilewalk]
      interval: 5s

volumes:
  data:
  postgres:
