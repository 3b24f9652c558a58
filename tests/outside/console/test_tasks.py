"""The console's list of tasks."""

import re

import pytest
from playwright.sync_api import expect

from tests.outside.console.helpers import run

pytestmark = pytest.mark.outside


def test_tasks_are_filtered_and_only_an_operator_sees_everyones(visit, gateway):
    run(gateway, "carol", text="What is 2 + 2?")
    run(gateway, "carol", text="Stock price of ZZQXW")
    run(gateway, "dave", text="What is 3 + 3?")
    page = visit("carol", "tasks")
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["ZZQXW", "2 + 2"])
    expect(rows).to_have_count(2)
    page.get_by_label("Status").select_option("failed")
    expect(rows).to_have_text([re.compile("ZZQXW")])
    page.get_by_label("Search").fill("nothing like it")
    expect(page.get_by_text("No tasks match")).to_be_visible()
    page = visit("local", "tasks?search=dave")
    page.get_by_role("link", name="3 + 3").click()
    expect(page.locator(".prose")).to_contain_text("6")
