#!/usr/bin/env bash
# Runs tlx on every host of a TPU pod. Run it from a clone, and again to resume:
#   TPU=name ZONE=us-east5-b TLX_CACHE_DIR=gs://bucket/cache examples/pods/tpu.sh \
#     train gs://bucket/pretrain.gin --out gs://bucket/run --mesh fsdp=64
set -euo pipefail
: "${TPU:?}" "${ZONE:?}" "${TLX_CACHE_DIR:?}"

wheels=$(mktemp -d)
trap 'rm -r "$wheels"' EXIT
python3 -m pip wheel --quiet --no-deps --wheel-dir "$wheels" .
wheel=$(basename "$wheels"/*.whl)
gcloud compute tpus tpu-vm scp "$wheels/$wheel" "$TPU": --zone "$ZONE" --worker all

gcloud compute tpus tpu-vm ssh "$TPU" --zone "$ZONE" --worker all --command "
  set -e
  python3 -m pip install --quiet --user uv
  python3 -m uv venv --quiet --allow-existing --python 3.14 tlx-env
  python3 -m uv pip install --quiet --python tlx-env --reinstall-package tlx './$wheel[tpu]'
  TLX_CACHE_DIR=$(printf %q "$TLX_CACHE_DIR") tlx-env/bin/tlx $(printf '%q ' "$@")"
