"""What the console's tests share: tasks sent over REST, and ways to find things on a page."""

import json
import uuid

import httpx
import pytest
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script> ![a](http://outside.invalid/a.png) [b](javascript:c)"


def step(name, capability, needs=(), **input):
    return {"id": name, "capability": capability, "input": input, "needs": list(needs)}


def run(gateway, caller, *steps, wait=60, **task):
    task = {"task_id": uuid.uuid4().hex, **({"steps": steps, "parallel": True} if steps else {}), **task}
    reply = httpx.post(f"{gateway.url}/job?wait={wait}", json=task, headers=gateway.headers(caller), timeout=90)
    assert reply.is_success, reply.text
    return task["task_id"]


def result(gateway, caller, task_id):
    return httpx.get(f"{gateway.url}/job/{task_id}", headers=gateway.headers(caller), timeout=30).json()


def ask(page, task):
    page.get_by_role("textbox", name="Task").fill(task if isinstance(task, str) else json.dumps(task))
    page.keyboard.press("Enter")


def node(page, name):
    return page.locator(f'.step[data-step="{name}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"Tab never reached {target}.")
