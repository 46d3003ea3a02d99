# A lab cluster on one machine: `docker compose up`. docs/cluster.md has the variables.
name: cltheory

x-contained: &contained
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-cltheory: &cltheory
  <<: *contained
  image: cltheory:0.15.0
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

x-state: &state
  <<: *s3
  PGPASSFILE: /secrets/api/pgpass
  CLTHEORY_DATABASE_URL: postgresql://cltheory@postgres/cltheory
  CLTHEORY_STORAGE: ${CLTHEORY_STORAGE:-/data/storage}

x-storage: &storage ${CLTHEORY_SHARED_FOLDER:-storage}:/data/storage

x-folders: &folders ${CLTHEORY_DATA_FOLDER:-no-folders}:/data/folders:ro

services:
  secrets:
    <<: *cltheory
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        TORCH: ${CLTHEORY_TORCH:-cpu}
        EXTRAS: ${CLTHEORY_EXTRAS-pretrained}
        PLUGINS: ${CLTHEORY_PLUGINS:-}
    restart: "no"
    command: [sh, /opt/cltheory/deploy/secrets.sh]
    network_mode: none
    volumes:
      - scripts:/scripts
      - api-secrets:/secrets/api
      - drivers-secrets:/secrets/drivers
      - mlflow-secrets:/secrets/mlflow
      - ray-secrets:/secrets/ray

  postgres:
    <<: *contained
    image: *postgres-image
    user: postgres
    entrypoint: [sh, /scripts/postgres.sh]
    environment:
      PGDATA: /var/lib/postgresql/data/cluster
    stop_signal: SIGINT
    stop_grace_period: 1m
    shm_size: 256m
    networks: [data]
    volumes:
      - scripts:/scripts:ro
      - postgres:/var/lib/postgresql/data
      - api-secrets:/secrets/api:ro
      - drivers-secrets:/secrets/drivers:ro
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
    stop_grace_period: 70s # For its packs to save their checkpoints.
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

  # Ray's token runs code on every node, so this is the service's node, and the API's container is not.
  # Its role in the database can only record the progress of open sweeps.
  drivers:
    <<: *cltheory
    command: [cltheory, node, drivers]
    environment:
      <<: *state
      PGPASSFILE: /secrets/drivers/pgpass
      CLTHEORY_DATABASE_URL: postgresql://cltheory_drivers@postgres/cltheory
      CLTHEORY_RAY_ADDRESS: ray-head:6379
      CLTHEORY_RAY_TOKEN_FILE: /secrets/ray/token
      CLTHEORY_KEEP_WARM: ${CLTHEORY_KEEP_WARM:-}
      CLTHEORY_CHECKPOINT_SECONDS: ${CLTHEORY_CHECKPOINT_SECONDS:-}
    stop_grace_period: 1m
    shm_size: 1g
    networks: [data, ray]
    volumes:
      - *storage
      - drivers:/data/home
      - drivers-secrets:/secrets/drivers:ro
      - ray-secrets:/secrets/ray:ro
    depends_on:
      postgres: {condition: service_healthy}
      ray-head: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, test, -f, /data/home/nodes.json]

  api:
    <<: *cltheory
    command: [cltheory, serve, --host=0.0.0.0, --port=8000]
    environment:
      <<: *state
      CLTHEORY_DRIVERS_HOME: /data/drivers
      CLTHEORY_FIRST_TOKEN_FILE: /secrets/api/admin-token
      CLTHEORY_MLFLOW_SOCKET: /data/socket/mlflow
      CLTHEORY_MLFLOW_BIND: 0.0.0.0
      CLTHEORY_MLFLOW_PORT: 5000
      CLTHEORY_MLFLOW_PUBLIC_URL: ${CLTHEORY_MLFLOW_PUBLIC_URL:-http://${CLTHEORY_HOST:-localhost}:${CLTHEORY_MLFLOW_PORT:-5001}}
      CLTHEORY_RAY_ADDRESS: ray-head:6379
      CLTHEORY_RAY_TOKEN_FILE: /secrets/ray/token
      CLTHEORY_RAY_PUBLIC_URL: ${CLTHEORY_RAY_PUBLIC_URL:-http://${CLTHEORY_HOST:-localhost}:${CLTHEORY_RAY_PORT:-8265}}
      CLTHEORY_ALLOWED_HOSTS: ${CLTHEORY_HOST:-}
      CLTHEORY_MAX_UPLOAD_BYTES: ${CLTHEORY_MAX_UPLOAD_BYTES:-}
      CLTHEORY_MAX_ACTIVE_SWEEPS: ${CLTHEORY_MAX_ACTIVE_SWEEPS:-}
      # A proxy's X-Forwarded-Proto makes the links https. Nothing else depends on such headers.
      FORWARDED_ALLOW_IPS: "*"
    stop_grace_period: 1m
    networks: [data, ray]
    ports:
      - ${CLTHEORY_BIND:-127.0.0.1}:${CLTHEORY_API_PORT:-8000}:8000
      - ${CLTHEORY_MLFLOW_BIND:-127.0.0.1}:${CLTHEORY_MLFLOW_PORT:-5001}:5000 # A Mac keeps 5000 for AirPlay.
    volumes:
      - *storage
      - *folders
      - api:/data/home
      - drivers:/data/drivers:ro
      - mlflow-socket:/data/socket
      - api-secrets:/secrets/api
      - ray-secrets:/secrets/ray:ro
    depends_on:
      postgres: {condition: service_healthy}
      drivers: {condition: service_started}
      mlflow: {condition: service_started}
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8000/readyz"]

  # `docker compose run --rm archive backup`, and `... restore NAME`. As root, to keep files' owners.
  archive:
    profiles: [archive]
    image: *postgres-image
    entrypoint: [sh, /scripts/archive.sh]
    networks: [data]
    volumes:
      - scripts:/scripts:ro
      - ${CLTHEORY_BACKUPS:-./backups}:/backups:z
      - *storage
      - mlflow:/data/mlflow
      - api-secrets:/secrets/api:ro
      - mlflow-secrets:/secrets/mlflow:ro
    depends_on:
      postgres: {condition: service_healthy}

  # `tar -cC ~/.cltheory . | docker compose run --rm -T move`. Only its owner can read a home.
  move:
    <<: *cltheory
    profiles: [move]
    restart: "no"
    command: [sh, -c, "mkdir /tmp/home && tar -xC /tmp/home && cltheory move /tmp/home"]
    environment: *state
    networks: [data, ray]
    volumes:
      - *storage
      - api:/data/home
      - api-secrets:/secrets/api:ro
    depends_on:
      postgres: {condition: service_healthy}

networks:
  data: {internal: true}
  ray:

volumes:
  api:
  downloads:
  drivers:
  mlflow:
  mlflow-socket:
  no-folders: # Stays empty.
  postgres:
  scripts:
  storage:
  api-secrets:
  drivers-secrets:
  mlflow-secrets:
  ray-secrets:
