#!/bin/sh
# Runs `taskyard init`, and on the first start issues an API key, since the gateway needs a login to leave loopback.
set -eu
taskyard "$@"
if [ ! -e /data/own/gateway/api-keys.json ]; then
  umask 077
  taskyard api-key add local >/data/local.api-key
fi
