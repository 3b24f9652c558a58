# Adds an agent of your own. Copy this to compose.override.yaml, beside compose.yaml, and put SIGNING_KEY in .env.
# Paths are relative to compose.yaml.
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
