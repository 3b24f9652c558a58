"""An agent whose tools put what they are given wherever a task's content can go."""

import os
from pathlib import Path

from pydantic import SecretStr

from taskyard import Agent, Context, Flow, ToolError

agent = Agent("clinic")


@agent.tool(scope="clinic:write", risk="low")
def book(patient: str, password: SecretStr | None = None, copies: int = 1) -> dict[str, str]:
    """Book a visit. It is not idempotent, so its output is stored in a claim."""
    with Path(os.environ["CLINIC_LEDGER"]).open("a") as ledger:
        ledger.write(f"{patient}\n")
    return {"booked": " ".join([patient] * copies)}


@agent.tool(scope="clinic:write", risk="high")
def discharge(patient: str) -> dict[str, str]:
    """Discharge a patient."""
    return {"discharged": patient}


@agent.tool(scope="clinic:read", risk="low", idempotent=True, examples=["Look up the patient Smith"])
def look_up(patient: str) -> dict[str, str]:
    """Look up a patient."""
    if patient.startswith("unknown"):
        raise ToolError("no_data", f"There is no patient {patient}.")
    return {"patient": patient}


@agent.tool(scope="clinic:read", risk="low", idempotent=True)
async def refer(patient: str, ctx: Context) -> dict[str, str]:
    """Refer a patient, in a sub-task."""
    return {"answer": (await ctx.run({"steps": [{"capability": "look-up", "input": {"patient": patient}}]})).answer}


@agent.workflow(scope="clinic:write", risk="low")
async def admit(patient: str, flow: Flow) -> dict[str, str]:
    """Admit a patient."""
    await flow.call("look-up", {"patient": patient}, key=patient)
    await flow.progress(f"Admitting {patient}")
    return {"bed": await flow.step("bed", lambda: f"bed of {patient}")}


@agent.tool(scope="clinic:write", risk="low", idempotent=True)
async def purge(ctx: Context) -> dict[str, str]:
    """Erase the caller's look-ups."""
    return {"status": (await ctx.erase_tasks(["look-up"])).status}
