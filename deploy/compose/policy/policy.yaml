# The scoper reloads this file as soon as it is saved. docs/policy.md has the rest.
callers:
  "*": {scopes: ["*"]}
operators: [local] # `demo`, `eval` and `admin` speak as this caller.
