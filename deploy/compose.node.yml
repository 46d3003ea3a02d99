# Another machine of the lab, with its NVIDIA GPUs, as a worker:
#   CLTHEORY_HEAD=... CLTHEORY_RAY_TOKEN=... docker compose -f deploy/compose.node.yml up -d
name: cltheory-node

services:
  ray-worker:
    image: cltheory:0.15.0-gpu
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        TORCH: ${CLTHEORY_TORCH:-cuda}
        EXTRAS: ${CLTHEORY_EXTRAS-pretrained}
        PLUGINS: ${CLTHEORY_PLUGINS:-}
    container_name: cltheory-node
    command: [cltheory, node, join, "${CLTHEORY_HEAD:?set it to the address of the head}:6379"]
    environment:
      CLTHEORY_RAY_TOKEN: ${CLTHEORY_RAY_TOKEN:?set it to the content of /secrets/ray/token on the head}
      CLTHEORY_CPUS: ${CLTHEORY_WORKER_CPUS:-}
      CLTHEORY_KEEP_WARM: ${CLTHEORY_KEEP_WARM:-}
      AWS_ACCESS_KEY_ID: ${CLTHEORY_S3_ACCESS_KEY_ID:-}
      AWS_SECRET_ACCESS_KEY: ${CLTHEORY_S3_SECRET_ACCESS_KEY:-}
    network_mode: host
    restart: unless-stopped
    stop_grace_period: 70s # For its packs to save their checkpoints.
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    shm_size: 8g
    volumes:
      - ${CLTHEORY_SHARED_FOLDER:-unshared}:/data/storage
      - ${CLTHEORY_DATA_FOLDER:-no-folders}:/data/folders:ro
      - home:/data/home
      - downloads:/data/cache
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    healthcheck:
      test: [CMD, cltheory, node, check]
      interval: 10s
      timeout: 10s
      start_period: 5m

volumes:
  downloads:
  home:
  no-folders: # Stays empty.
  unshared: # Stays empty where the storage is S3.
