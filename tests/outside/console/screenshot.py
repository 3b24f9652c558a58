"""Retakes docs/console.png, from the orders example: python -m tests.outside.console.screenshot

The task has refunded a customer's late orders in a loop, and waits for the warehouse's signal.
"""

import shutil
import tempfile
from pathlib import Path

import httpx
import yaml
from playwright.sync_api import expect, sync_playwright

from tests.gateway import RunningGateway
from tests.mesh import ROOT, Mesh
from tests.outside.console.conftest import QUIET
from tests.outside.console.helpers import node

ORDERS = ROOT / "examples/orders"


def start_task(gateway):
    template = yaml.safe_load((ORDERS / "refund-late.yaml").read_text()) | {"name": "refund-late"}
    with httpx.Client(base_url=gateway.url, headers=gateway.headers("local"), timeout=60) as http:
        http.post("/template", json=template).raise_for_status()
        body = {"parameters": {"customer": "C-4"}, "labels": {"customer": "C-4"}}
        result = http.post("/template/refund-late/run?wait=60", json=body).raise_for_status().json()
        for approval in result["approvals"]:
            decision = {"step": approval["step"], "approved": True}
            http.post(f"/job/{result['task_id']}/approve", json=decision).raise_for_status()
    return result["task_id"]


def main():
    env = {"TASKYARD_POLICY": str(ORDERS / "policy.yaml")}
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder), env) as mesh, sync_playwright() as playwright:
        mesh.serve("planner", "router", "scoper", "auditor", ORDERS / "shop.py", env={"SHOP_DB": f"{folder}/shop.db"})
        gateway = RunningGateway(mesh)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 930}, locale="en-US", reduced_motion="reduce")
        page.goto(f"{gateway.url}/#token={gateway.key('local')}")
        expect(page.get_by_role("navigation")).to_be_visible(timeout=60_000)
        page.goto(f"{gateway.url}/#/task?id={start_task(gateway)}")
        expect(node(page, "shipped")).to_have_attribute("data-status", "waiting", timeout=60_000)
        page.screenshot(path=ROOT / "docs/console.png")


if __name__ == "__main__":
    main()
