#!/usr/bin/env bash
# Redis, a Chroma server and an embedding model, for the tests of memory and of context engines.
set -euo pipefail
cache=${CI_CACHE:-$PWD/.ci/cache}

install_redis() {
  [ -x "$cache/redis/bin/redis-server" ] || micromamba create -q -y -p "$cache/redis" -c conda-forge redis-server
}

# The server gets a venv of its own: what it pins must not decide what the gateway is tested with.
install_chroma() {
  [ -x "$cache/chroma/bin/chroma" ] && return
  python3 -m venv --without-pip "$cache/chroma"
  .venv/bin/pip --python "$cache/chroma/bin/python" install -q --no-compile chromadb==1.5.9
}

install_model() {
  flock "$cache/venv.lock" .venv/bin/pip install -q --no-compile -c constraints.txt huggingface-hub onnxruntime redis tokenizers
  echo '["hello"]' | HF_HUB_CACHE="$cache/huggingface" \
    .venv/bin/python -m hermes_gateway.models.embeddings.worker Xenova/all-MiniLM-L6-v2 | grep -q '^\[\['
}

install_redis &
redis=$!
install_chroma &
chroma=$!
install_model
wait "$redis"
wait "$chroma"
