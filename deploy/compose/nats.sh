#!/bin/sh
# Runs nats-server, and has it read accounts.conf again whenever that changes.
# `taskyard caller add` waits for that through up.lock and accounts.loaded, as it does for `taskyard up`.
set -eu
cd /data

digest() { sha256sum accounts.conf | cut -c 1-64 | tr -d '\n'; }
loaded_at() { wget -q -Y off -O - http://127.0.0.1:8222/varz | grep -o '"config_load_time": *"[^"]*"'; }

reload() {
  before=$(loaded_at) && kill -HUP $$ || return 1
  for _ in $(seq 50); do
    sleep 0.1
    now=$(loaded_at) && [ "$now" != "$before" ] && return
  done
  return 1
}

# The store's limit: what it holds now, and three quarters of the free space, so that the audit has room too.
held_kib=$(du -sk . | cut -f 1)
free_kib=$(df -Pk . | awk 'NR == 2 { print $4 }')
export NATS_STORE_BYTES="${NATS_STORE_BYTES:-$(((held_kib + free_kib * 3 / 4) * 1024))}"

digest >accounts.loaded
exec 9>>up.lock
flock 9
while sleep 0.5 && kill -0 $$ 2>/dev/null; do
  wanted=$(digest)
  # A new account's imports take effect only at the second reload.
  if [ "$wanted" != "$(cat accounts.loaded)" ] && reload && reload; then
    printf %s "$wanted" >accounts.loaded
  fi
done 9>&- &

# After a failed write, the server is unhealthy until it restarts. Once there is room, kill it so that Docker restarts it.
failures=
while sleep 2 && kill -0 $$ 2>/dev/null; do
  if wget -q -Y off -T 5 -O /dev/null http://127.0.0.1:8222/healthz 2>/dev/null; then
    failures=0
  elif [ -n "$failures" ] && failures=$((failures + 1)) && [ "$failures" -ge 3 ]; then
    [ "$(df -Pk . | awk 'NR == 2 { print $4 }')" -lt 4096 ] || kill -KILL $$
  fi
done 9>&- &
exec nats-server "$@"
