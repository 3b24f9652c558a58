# The scoper takes up a change as soon as this is saved. docs/policy.md has the rest.
callers:
  "*": {scopes: ["*"]}
operators: [local] # `demo`, `eval` and `admin` speak as this caller.
