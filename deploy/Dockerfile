# One image for the API, MLflow and Ray. PyTorch brings its own CUDA, so it serves GPUs too.
FROM python:3.11.14-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/cltheory/bin:$PATH
WORKDIR /src
RUN python -m venv /opt/cltheory

# The dependencies come first, so that a change to the code does not fetch them again.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep=chr(10))" > needed.txt \
 && pip install --constraint constraints.txt --requirement needed.txt
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel . \
 && pip install --no-deps /wheel/*.whl \
 && pip check

FROM python:3.11.14-slim-bookworm
RUN apt-get update \
 && apt-get install --yes --no-install-recommends curl \
 && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the folder on which it is mounted.
RUN useradd --uid 10001 --user-group --create-home cltheory \
 && install -d -o cltheory -g cltheory /data /data/home /data/cache /data/folders /data/storage /data/mlflow /data/socket /secrets/api /secrets/mlflow /secrets/ray
COPY --from=build /opt/cltheory /opt/cltheory
# The image has no C compiler, so torch must keep to its prebuilt kernels.
ENV PATH=/opt/cltheory/bin:$PATH HOME=/home/cltheory CLTHEORY_HOME=/data/home XDG_CACHE_HOME=/data/cache PYTHONUNBUFFERED=1 TORCH_DISABLE_NATIVE_JIT=1
USER 10001:10001
WORKDIR /data
CMD ["cltheory", "--help"]
