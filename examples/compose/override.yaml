# Adds an agent of your own. Copy this to compose.override.yaml, beside compose.yaml, and put SIGNING_KEY in .env.
# Paths are relative to compose.yaml.
# For another agent, the name in Agent(...) must be the one after --split and in `subpath`. If it needs more packages,
# give it an `image` that has them and Taskyard, and that runs as user 10001. In these read-only containers, Compose can
# mount a `secrets` entry only from a `file`, which that user must be able to read.
services:
  init:
    command: [init, --split, signing-agent] # Issues credentials to each agent named here.

  signing-agent:
    extends: {file: compose.yaml, service: utility-agent} # For the image, the settings and the health check.
    command: [serve, /agent/signing.py]
    environment:
      SIGNING_KEY: ${SIGNING_KEY:?Set it in .env}
    volumes:
      - ./examples/compose/signing.py:/agent/signing.py:ro
      - type: volume
        source: state
        target: /data
        read_only: true
        volume: {subpath: own/agent-signing-agent, nocopy: true}
