apiVersion: 1
providers:
  - {name: Taskyard, type: file, options: {path: /dashboards}}
