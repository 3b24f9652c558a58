use_default_settings: true

server:
  # SearXNG will not start without one. It signs links for browsers, and no port is published for any.
  secret_key: only-websearch-agent-calls-this
  limiter: false
  image_proxy: false

search:
  formats: [html, json]
