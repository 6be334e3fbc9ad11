# Copy env.example to .env in this folder, fill it in, and run:
#   docker build -f deploy/Dockerfile -t qitos:local .
#   docker compose -f deploy/compose.yaml up --detach --wait --scale worker=3
name: qitos

x-qitos: &qitos
  image: ${QITOS_IMAGE:-qitos:local}
  environment: &environment
    QITOS_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
    QITOS_STORE: ${QITOS_STORE:-}
    # These have no value here, so that one which is not set stays unset.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_ENDPOINT_URL:
    OTEL_EXPORTER_OTLP_ENDPOINT:
    OTEL_EXPORTER_OTLP_HEADERS:
    QITOS_MODEL: ${QITOS_MODEL:-}
    OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
    OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    GEMINI_API_KEY: ${GEMINI_API_KEY:-}
    AZURE_OPENAI_API_KEY: ${AZURE_OPENAI_API_KEY:-}
  depends_on:
    redis: {condition: service_healthy}
  healthcheck:
    # One string for the shell, because podman splits the words of a list at their spaces.
    test: python -c "import urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:9464/healthz')"
    interval: 10s
    timeout: 5s
    start_period: 30s
  init: true
  restart: unless-stopped
  stop_grace_period: 630s  # Longer than --grace.
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  redis:
    image: redis:8
    command: [redis-server, --dir, /data, --port, "6379", --appendonly, "yes", --appendfsync, always,
      --maxmemory, 2gb, --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?set it in deploy/.env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped

  orchestrator:
    <<: *qitos
    command: [orchestrator, --grace, "600", --log-format, json, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    tmpfs: [/tmp]
    volumes: ["history:/var/lib/qitos", /var/cache/qitos, "store:/var/lib/qitos-store"]

  worker:
    <<: *qitos
    command: [worker, --concurrency, "64", --sandbox-slots, "2", --grace, "600", --log-format, json,
      --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    scale: 2
    # Docker's seccomp profile allows pidfd_getfd, which the sandbox needs, only with this.
    cap_add: [SYS_PTRACE]
    tmpfs: ["/tmp:exec,mode=1777"]  # Programs run from here.
    volumes:
      # Each container's own home and cache. Unlike a tmpfs, a volume gets its owner from the image.
      - /var/lib/qitos
      - /var/cache/qitos
      - store:/var/lib/qitos-store

  serve:
    <<: *qitos
    profiles: [serve]
    command: [serve, --detach, --grace, "600", --host, 0.0.0.0, --port, "8766",
      --server-name, serve, --server-name, serve.qitos]
    environment:
      <<: *environment
      QITOS_SERVE_TOKEN: ${QITOS_SERVE_TOKEN:-}
    healthcheck:
      test: python -c "import urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:8766/healthz')"
      interval: 10s
      timeout: 5s
      start_period: 30s
    ports: ["127.0.0.1:8766:8766"]
    tmpfs: [/tmp]
    volumes: ["store:/var/lib/qitos-store"]

volumes:
  redis:
  history:
  store:  # For QITOS_STORE=file:///var/lib/qitos-store.
