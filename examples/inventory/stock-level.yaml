# One tool of the agent `inventory`, which is named after this folder: taskyard serve examples/inventory
name: stock-level
display_name: Stock level
description: How many units of a product the warehouse holds.
examples:
  - How many units of BOLT-8 are in the warehouse?
capability_tags: [stock-level]
required_scope: inventory:read
priority: 10
risk: low
idempotent: true
handler: warehouse:stock_level
input_schema:
  type: object
  properties:
    sku: {type: string, description: The product's code}
  required: [sku]
output_schema:
  type: object
  properties:
    sku: {type: string}
    units: {type: integer}
  required: [sku, units]
