#!/bin/sh
# Feishu's and DingTalk's own clients, which check our mocks. They get a venv of their own, because
# what they pin would otherwise decide which versions the gateway is tested with.
set -eu
venv="${CI_CACHE:-.ci/cache}/vendor-clients"
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check lark-oapi==1.7.5 dingtalk-stream==0.24.3
