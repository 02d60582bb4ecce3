#!/usr/bin/env bash
# bubblewrap, which confines the model's commands.
set -euo pipefail

if ! hash bwrap git curl 2>/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends bubblewrap git curl >/dev/null
fi
