#!/usr/bin/env bash
# libfaketime sets the clock of one process, and gcc builds a library that fails its inotify calls.
set -euo pipefail

if ! hash faketime gcc 2>/dev/null || [[ ! -e /usr/include/errno.h ]]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends faketime gcc libc6-dev >/dev/null
fi
