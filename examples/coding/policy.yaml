callers:
  developer:
    scopes: ["code:*", "model:*"]
    budget: {usd: 1} # Four writes, less what a model's calls cost.
operators: [maintainer]
tools:
  commit: {agents: [coder], risk: high}
