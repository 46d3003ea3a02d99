# A lab cluster on one machine: `docker compose up`. docs/cluster.md has the variables.
name: cltheory

x-contained: &contained
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-cltheory: &cltheory
  <<: *contained
  image: cltheory:0.14.0
  pull_policy: never # It is built here. An image of that name in a registry is not ours.
  init: true

x-postgres-image: &postgres-image postgres:15.18-bookworm

x-probe: &probe
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 5m

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${CLTHEORY_S3_ACCESS_KEY_ID:-}
  AWS_SECRET_ACCESS_KEY: ${CLTHEORY_S3_SECRET_ACCESS_KEY:-}

x-storage: &storage ${CLTHEORY_SHARED_FOLDER:-storage}:/data/storage

x-folders: &folders ${CLTHEORY_DATA_FOLDER:-no-folders}:/data/folders:ro

services:
  secrets:
    <<: *cltheory
    build: {context: ., dockerfile: deploy/Dockerfile}
    restart: "no"
    command: [sh, /deploy/secrets.sh]
    network_mode: none
    volumes:
      - ./deploy/secrets.sh:/deploy/secrets.sh:ro,z
      - api-secrets:/secrets/api
      - mlflow-secrets:/secrets/mlflow
      - ray-secrets:/secrets/ray

  postgres:
    <<: *contained
    image: *postgres-image
    user: postgres
    entrypoint: [sh, /deploy/postgres.sh]
    environment:
      PGDATA: /var/lib/postgresql/data/cluster
    stop_signal: SIGINT
    stop_grace_period: 1m
    shm_size: 256m
    networks: [data]
    volumes:
      - ./deploy/postgres.sh:/deploy/postgres.sh:ro,z
      - postgres:/var/lib/postgresql/data
      - api-secrets:/secrets/api:ro
      - mlflow-secrets:/secrets/mlflow:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      test: [CMD, psql, --dbname=cltheory, --command=SELECT 1]

  # MLflow asks for no token, so it has no port. The API serves it to those whom it admits.
  mlflow:
    <<: *cltheory
    command:
      - mlflow
      - server
      - --workers=1
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres/mlflow
      - --artifacts-destination=/data/mlflow
      - --uvicorn-opts=--no-access-log --uds /data/socket/mlflow
    environment:
      PGPASSFILE: /secrets/mlflow/pgpass
      # Without these two, MLflow calls outside addresses.
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
    networks: [data]
    volumes:
      - mlflow:/data/mlflow
      - mlflow-socket:/data/socket
      - mlflow-secrets:/secrets/mlflow:ro
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *probe
      # Its /health stays green without a database.
      test: [CMD, curl, -fsS, --noproxy, "*", --unix-socket, /data/socket/mlflow, "http://localhost/api/2.0/mlflow/experiments/search?max_results=1"]

  ray-head:
    <<: *cltheory
    command: [cltheory, node, head, ray-head:6379, --dashboard-host=0.0.0.0]
    environment:
      CLTHEORY_RAY_TOKEN_FILE: /secrets/ray/token
    shm_size: 1g
    networks: [ray]
    ports: ["${CLTHEORY_BIND:-127.0.0.1}:${CLTHEORY_RAY_PORT:-8265}:8265"]
    volumes:
      - ray-secrets:/secrets/ray:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8265/api/gcs_healthz"]

  # A worker has no database secrets, and is not on their network.
  ray-worker:
    <<: *cltheory
    command: [cltheory, node, join, ray-head:6379]
    environment:
      <<: *s3
      CLTHEORY_RAY_TOKEN_FILE: /secrets/ray/token
      CLTHEORY_CPUS: ${CLTHEORY_WORKER_CPUS:-2}
      CLTHEORY_KEEP_WARM: ${CLTHEORY_KEEP_WARM:-}
    deploy:
      replicas: ${CLTHEORY_WORKERS:-2}
    shm_size: 2g
    networks: [ray]
    volumes:
      - *storage
      - *folders
      - downloads:/data/cache
      - ray-secrets:/secrets/ray:ro
    depends_on:
      ray-head: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, cltheory, node, check]

  api:
    <<: *cltheory
    command: [cltheory, serve, --host=0.0.0.0, --port=8000]
    environment:
      <<: *s3
      PGPASSFILE: /secrets/api/pgpass
      CLTHEORY_DATABASE_URL: postgresql://cltheory@postgres/cltheory
      CLTHEORY_FIRST_TOKEN_FILE: /secrets/api/admin-token
      CLTHEORY_STORAGE: ${CLTHEORY_STORAGE:-/data/storage}
      CLTHEORY_MLFLOW_SOCKET: /data/socket/mlflow
      CLTHEORY_MLFLOW_BIND: 0.0.0.0
      CLTHEORY_MLFLOW_PORT: 5000
      CLTHEORY_MLFLOW_PUBLIC_URL: ${CLTHEORY_MLFLOW_PUBLIC_URL:-http://${CLTHEORY_HOST:-localhost}:${CLTHEORY_MLFLOW_PORT:-5000}}
      CLTHEORY_RAY_ADDRESS: ray-head:6379
      CLTHEORY_RAY_TOKEN_FILE: /secrets/ray/token
      CLTHEORY_RAY_PUBLIC_URL: ${CLTHEORY_RAY_PUBLIC_URL:-http://${CLTHEORY_HOST:-localhost}:${CLTHEORY_RAY_PORT:-8265}}
      CLTHEORY_ALLOWED_HOSTS: ${CLTHEORY_HOST:-}
      CLTHEORY_MAX_UPLOAD_BYTES: ${CLTHEORY_MAX_UPLOAD_BYTES:-}
      CLTHEORY_MAX_ACTIVE_SWEEPS: ${CLTHEORY_MAX_ACTIVE_SWEEPS:-}
      CLTHEORY_KEEP_WARM: ${CLTHEORY_KEEP_WARM:-}
      CLTHEORY_CHECKPOINT_SECONDS: ${CLTHEORY_CHECKPOINT_SECONDS:-}
      # A proxy's X-Forwarded-Proto makes the links https. Nothing else depends on such headers.
      FORWARDED_ALLOW_IPS: "*"
    stop_grace_period: 1m
    shm_size: 1g
    networks: [data, ray]
    ports:
      - ${CLTHEORY_BIND:-127.0.0.1}:${CLTHEORY_API_PORT:-8000}:8000
      - ${CLTHEORY_MLFLOW_BIND:-127.0.0.1}:${CLTHEORY_MLFLOW_PORT:-5000}:5000
    volumes:
      - *storage
      - *folders
      - api:/data/home
      - mlflow-socket:/data/socket
      - api-secrets:/secrets/api
      - ray-secrets:/secrets/ray:ro
    depends_on:
      postgres: {condition: service_healthy}
      ray-head: {condition: service_healthy}
      mlflow: {condition: service_started}
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8000/readyz"]

  # `docker compose run --rm archive backup`, and `... restore NAME`. As root, to keep files' owners.
  archive:
    profiles: [archive]
    image: *postgres-image
    entrypoint: [sh, /deploy/archive.sh]
    networks: [data]
    volumes:
      - ./deploy/archive.sh:/deploy/archive.sh:ro,z
      - ${CLTHEORY_BACKUPS:-./backups}:/backups:z
      - *storage
      - mlflow:/data/mlflow
      - api-secrets:/secrets/api:ro
      - mlflow-secrets:/secrets/mlflow:ro
    depends_on:
      postgres: {condition: service_healthy}

networks:
  data: {internal: true}
  ray:

volumes:
  api:
  downloads:
  mlflow:
  mlflow-socket:
  no-folders: # Stays empty.
  postgres:
  storage:
  api-secrets:
  mlflow-secrets:
  ray-secrets:
