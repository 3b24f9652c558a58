description: Refund the fee of each late order, and write to the customer once the parcel has left
parameters:
  customer: {type: string}
  patience: {type: number, default: 259200, description: Seconds to wait for the warehouse}
steps:
  - id: found
    capability: find-orders
    input: {customer: "${params.customer}"}

  - id: refunds
    for_each: ${found.orders}
    if: item.late && !item.refunded
    capability: refund
    input: {order_id: "${item.id}", amount: "${item.fee}"}
    undo:
      capability: reverse-refund
      input: {receipt: "${output.receipt}"}

  - id: shipped
    if: size(refunds.items) > 0
    wait:
      signal: shipped
      timeout: ${params.patience}
      schema: {type: object, properties: {parcel: {type: string}}, required: [parcel]}

  - id: mail
    capability: send-email
    input:
      to: ${found.email}
      body: We have refunded the fees of your late orders. Parcel ${shipped.data.parcel} is on its way.
