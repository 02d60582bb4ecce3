#!/usr/bin/env bash
# Debian's Chromium, and Playwright to drive it, for the tests of the browser tools and the dashboard.
set -euo pipefail

if ! command -v chromium >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core >/dev/null
fi
mkdir -p "${CI_CACHE:-.ci/cache}"
flock "${CI_CACHE:-.ci/cache}/venv.lock" .venv/bin/pip install -q -c constraints.txt playwright
