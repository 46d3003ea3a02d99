# One image for the API, MLflow and Ray. docs/cluster.md describes the build arguments.
ARG BASE=python:3.11.14-slim-bookworm

FROM $BASE AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/cltheory/bin:$PATH
# git is for a plug-in that is given by its URL.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git \
 && python -m venv /opt/cltheory
WORKDIR /src

# The dependencies come first, so that a change to the code does not fetch them again.
COPY pyproject.toml constraints.txt ./
# pip's usual torch brings CUDA. uv knows where PyTorch keeps its other builds.
ARG TORCH=cuda
RUN [ "$TORCH" = cuda ] || { pip install --target /tmp/uv 'uv~=0.14.0' \
 && /tmp/uv/bin/uv pip install --no-cache --compile-bytecode --python /opt/cltheory \
      --torch-backend "$TORCH" --constraint constraints.txt torch torchvision; }
ARG EXTRAS=pretrained
RUN python -c "import sys, tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*p['dependencies'], *(one for extra in sys.argv[1:] for one in p['optional-dependencies'][extra]), sep=chr(10))" $EXTRAS > needed.txt \
 && pip install --constraint constraints.txt --requirement needed.txt
COPY . .
ARG PLUGINS=
RUN pip install --no-deps . \
 && { [ -z "$PLUGINS" ] || pip install --constraint constraints.txt $PLUGINS; } \
 && pip check \
 && install -D --mode=644 --target-directory=/opt/cltheory/deploy deploy/*.sh

FROM $BASE
RUN apt-get update \
 && apt-get install --yes --no-install-recommends curl \
 && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the folder on which it is mounted.
RUN useradd --uid 10001 --user-group --create-home cltheory \
 && install -d -o cltheory -g cltheory /data /data/home /data/cache /data/drivers /data/folders /data/storage /data/mlflow /data/socket /scripts /secrets/api /secrets/drivers /secrets/mlflow /secrets/ray
COPY --from=build /opt/cltheory /opt/cltheory
# The image has no C compiler, so torch must keep to its prebuilt kernels.
ENV PATH=/opt/cltheory/bin:$PATH HOME=/home/cltheory CLTHEORY_HOME=/data/home XDG_CACHE_HOME=/data/cache PYTHONUNBUFFERED=1 TORCH_DISABLE_NATIVE_JIT=1
USER 10001:10001
WORKDIR /data
CMD ["cltheory", "--help"]
