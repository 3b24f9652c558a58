global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # Every service has this network alias, so the name gives the address of each replica.
  - job_name: taskyard
    dns_sd_configs:
      - {names: [replicas], type: A, port: 9464, refresh_interval: 10s}
