callers:
  local: {scopes: ["orders:*", "mail:write"]}
  warehouse: {scopes: ["signal:shipped"]}
operators: [local]
tools:
  refund: {approve_if: "input.amount > 50"}
