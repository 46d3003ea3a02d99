# Gives this machine's NVIDIA GPUs to one worker:
#   docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
# The image then has CUDA, under a tag of its own.
x-with-cuda: &with-cuda
  image: cltheory:0.15.0-gpu

services:
  secrets:
    <<: *with-cuda
    build:
      args:
        TORCH: ${CLTHEORY_TORCH:-cuda}
  mlflow: *with-cuda
  ray-head: *with-cuda
  drivers: *with-cuda
  api: *with-cuda
  move: *with-cuda

  ray-worker:
    <<: *with-cuda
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
