"""The job of refund-late.yaml, as one function."""

from pydantic import BaseModel

from taskyard import Agent, Flow

agent = Agent("refunds")


class Shipped(BaseModel):
    parcel: str


@agent.workflow(scope="orders:write", examples=["Refund the late orders of customer C-4"])
async def refund_late(customer: str, flow: Flow) -> dict[str, int]:
    """Refund the fee of each late order, and write to the customer once the parcel has left."""
    found = await flow.call("find-orders", {"customer": customer})
    late = [order for order in found["orders"] if order["late"] and not order["refunded"]]
    for order in late:
        await flow.call(
            "refund",
            {"order_id": order["id"], "amount": order["fee"]},
            key=order["id"],
            undo=("reverse-refund", {"receipt": "${output.receipt}"}),
        )
    if late:
        shipped = await flow.wait("shipped", timeout=3 * 86400, output=Shipped)
        body = f"We have refunded the fees of your late orders. Parcel {shipped.parcel} is on its way."
        await flow.call("send-email", {"to": found["email"], "body": body})
    return {"refunded": len(late)}
