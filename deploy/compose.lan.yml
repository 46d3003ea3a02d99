# Lets other machines join. CLTHEORY_HEAD is this machine's address on the lab's network.
#   docker compose -f docker-compose.yml -f deploy/compose.lan.yml up
# Ray's nodes call each other on ports that they choose, so here they use the machine's own network.
x-on-the-host: &on-the-host
  network_mode: host

services:
  postgres:
    volumes:
      - postgres-socket:/var/run/postgresql # So that it still has no port on the machine.

  ray-head:
    <<: *on-the-host
    networks: !reset []
    ports: !reset []
    command:
      - cltheory
      - node
      - head
      - &head ${CLTHEORY_HEAD:?set it to the address of this machine on the network of the lab}:6379
      - --dashboard-host=${CLTHEORY_BIND:-127.0.0.1}
      - --dashboard-port=${CLTHEORY_RAY_PORT:-8265}
    healthcheck:
      test: [CMD, curl, -fsS, --noproxy, "*", "http://${CLTHEORY_BIND:-127.0.0.1}:${CLTHEORY_RAY_PORT:-8265}/api/gcs_healthz"]

  ray-worker:
    <<: *on-the-host
    networks: !reset []
    command: [cltheory, node, join, *head]

  drivers:
    <<: *on-the-host
    networks: !reset []
    environment:
      CLTHEORY_DATABASE_URL: postgresql://cltheory_drivers@/cltheory?host=/var/run/postgresql
      CLTHEORY_RAY_ADDRESS: *head
    volumes:
      - postgres-socket:/var/run/postgresql:ro

  api:
    <<: *on-the-host
    networks: !reset []
    ports: !reset []
    command: [cltheory, serve, "--host=${CLTHEORY_BIND:-127.0.0.1}", "--port=${CLTHEORY_API_PORT:-8000}"]
    environment:
      CLTHEORY_DATABASE_URL: &database postgresql://cltheory@/cltheory?host=/var/run/postgresql
      CLTHEORY_MLFLOW_BIND: ${CLTHEORY_MLFLOW_BIND:-127.0.0.1}
      CLTHEORY_MLFLOW_PORT: ${CLTHEORY_MLFLOW_PORT:-5001}
      CLTHEORY_RAY_ADDRESS: *head
    volumes:
      - postgres-socket:/var/run/postgresql
    healthcheck:
      test: [CMD, curl, -fsS, --noproxy, "*", "http://${CLTHEORY_BIND:-127.0.0.1}:${CLTHEORY_API_PORT:-8000}/readyz"]

  move:
    <<: *on-the-host
    networks: !reset []
    environment:
      CLTHEORY_DATABASE_URL: *database
    volumes:
      - postgres-socket:/var/run/postgresql

volumes:
  postgres-socket:
