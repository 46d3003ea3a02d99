# Gives this machine's NVIDIA GPUs to one worker:
#   docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
services:
  ray-worker:
    container_name: cltheory-gpu-worker # Rules out --scale: two workers would each claim every card.
    environment:
      CLTHEORY_CPUS: ${CLTHEORY_WORKER_CPUS:-}
    shm_size: 8g
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
