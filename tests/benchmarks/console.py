"""How long a large task takes to open in the console: python -m tests.benchmarks.console [ITEMS] [STEPS] [ROUNDS]

One task is a loop of ITEMS (10,000) `echo` steps, and the other a plan of STEPS (1,000, the most that a mesh allows by
default). Every step runs. A time is from setting the address in Chromium until the graph, the timeline and the answer
are drawn. For a cold one, the planner has just been restarted, so it reads and folds the whole journal. For a warm
one, it has been asked about the task within the last minute. It fails if a median is over two seconds.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from tests.gateway import RunningGateway
from tests.mesh import Mesh, eventually_sync
from tests.outside.console.conftest import QUIET
from tests.probing import step

TARGET_SECONDS = 2
UNTIL_DRAWN = """async ([action, parts]) => {
  const began = performance.now();
  if (action.hash) location.hash = action.hash;
  else document.querySelector(action.click).click();
  do await new Promise(requestAnimationFrame);
  while (!parts.every((part) => document.querySelector(part)) && performance.now() - began < 120e3);
  await new Promise(requestAnimationFrame);
  return (performance.now() - began) / 1e3;
}"""


def run(http, task):
    task_id = (
        http.post("/job", json=task | {"budget": {"seconds": 3600, "steps": 10**6}})
        .raise_for_status()
        .json()["task_id"]
    )

    def ended():
        time.sleep(1)
        status = http.get(f"/job/{task_id}").json()["status"]
        return status if status != "running" else None

    assert (status := eventually_sync(ended, 3600)) == "completed", status
    return task_id


def open_task(browser, gateway, task_id):
    """The seconds until it is drawn, and until its first step has opened, and how many elements its page had."""
    with browser.new_page(viewport={"width": 1360, "height": 900}) as page:
        page.goto(f"{gateway.url}/#token={gateway.key('alice')}")
        page.get_by_role("navigation").wait_for()
        opening = page.evaluate(UNTIL_DRAWN, [{"hash": f"#/task?id={task_id}"}, [".step", "summary.lane", ".prose"]])
        elements = page.locator("main *").count()
        return opening, page.evaluate(UNTIL_DRAWN, [{"click": ".step"}, [".detail .data"]]), elements


def main(items=10_000, steps=1_000, rounds=5):
    loop = step("each", "echo", value="${item}") | {"for_each": list(range(items)), "max_parallel": 64}
    tasks = {
        f"A loop of {items:,}": {"steps": [loop]},
        f"{steps:,} plain steps": {"steps": [step(f"s{n}", "echo", value=n) for n in range(steps)], "parallel": True},
    }
    medians = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Mesh(Path(folder), secure=True) as mesh,
        sync_playwright() as playwright,
    ):
        planner, *_ = mesh.serve_each("planner", "router", "scoper", "auditor", "utility-agent")
        gateway = RunningGateway(mesh)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        http = httpx.Client(base_url=gateway.url, headers=gateway.headers("alice"), timeout=120)
        print(f"Median of {rounds:<12}  Events  Cold s  Warm s  A step s    KB  Elements")
        for name, task in tasks.items():
            task_id, cold, warm = run(http, task), [], []
            for _ in range(rounds):
                planner.terminate()
                planner = mesh.serve("planner")
                cold.append(open_task(browser, gateway, task_id))
                warm.append(open_task(browser, gateway, task_id))
            sent = sum(len(http.get(f"/console-api/{part}?task_id={task_id}").content) for part in ("stream", "answer"))
            events = http.get(f"/console-api/outline?part=events&task_id={task_id}").json()["total"]
            (first, _, elements), (again, opened, _) = (
                map(statistics.median, zip(*each, strict=True)) for each in (cold, warm)
            )
            print(f"{name:22}{events:8,}{first:8.2f}{again:8.2f}{opened:10.2f}{sent / 1e3:6.0f}{elements:10,.0f}")
            medians += [first, again]
    sys.exit(f"The target is {TARGET_SECONDS} s." if max(medians) > TARGET_SECONDS else 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
