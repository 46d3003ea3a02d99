#!/bin/sh
# Runs in the image, as its own user and with no network.
set -eux
[ "$(id -u)" = 10001 ]
for script in secrets postgres archive; do sh -n "/opt/cltheory/deploy/$script.sh"; done
curl --version
python -c "import psycopg, timm, transformers"
cltheory doctor
cltheory example quickstart >/dev/null
cat >small.yaml <<END
parameters:
  objective: [infonce, spectral]
  dataset: digits
  cnn.width: 4
  N: [16, 32, 64]
  steps: 20
seeds: 2
analysers: [probe]
END
cltheory run small.yaml
echo "The image has run a sweep."
