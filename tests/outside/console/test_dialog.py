"""The dialog that asks before something is done, and the check of accessibility itself."""

import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import button

pytestmark = pytest.mark.outside

OPEN = """async () => {
  const { confirmation } = await import("./console/dialog.js");
  const failures = [new Error("Nobody answered.")];
  const work = async () => { if (failures.length) throw failures.pop(); };
  window.answer = confirmation({ title: "Erase it?", body: "It is gone.", confirm: "Erase", danger: true, work });
}"""


def test_a_dialog_declines_by_default_shows_a_failure_and_gives_the_focus_back(visit):
    page = visit("alice", "nowhere")
    dialog, opener = page.get_by_role("alertdialog", name="Erase it?"), button(page, "Switch theme")
    opener.focus()
    for key in ("Escape", "Enter"):
        page.evaluate(OPEN)
        expect(dialog).to_have_accessible_description("It is gone.")
        page.keyboard.press(key)
        assert page.evaluate("answer") is False
        expect(opener).to_be_focused()
    page.evaluate(OPEN)
    button(page, "Erase").click()
    expect(dialog.get_by_role("alert")).to_have_text("Nobody answered.")
    assert_accessible(page)
    button(page, "Erase").click()
    assert page.evaluate("answer") is True


def test_the_second_click_of_a_double_click_confirms_nothing(visit):
    page = visit("alice", "nowhere")
    page.evaluate(OPEN)
    button(page, "Erase").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(page, "Erase").click()
    # Only the first confirmation fails, so a second would have closed the dialog.
    expect(page.get_by_role("alertdialog").get_by_role("alert")).to_have_text("Nobody answered.")
    page.keyboard.press("Escape")
    assert page.evaluate("answer") is False


def test_the_check_finds_a_missing_name_poor_contrast_in_one_theme_and_a_page_too_wide(visit):
    page = visit(None)
    page.locator("form").evaluate(
        """(form) => {
          form.append(document.createElement("input"));
          form.style.minWidth = "900px";
          form.querySelector("h1").style.color = "black";
        }"""
    )
    with pytest.raises(AssertionError) as failed:
        assert_accessible(page)
    for problem in ("[light, 1360 px] label", "[dark, 1360 px] color-contrast", "[light, 390 px] It scrolls sideways"):
        assert problem in str(failed.value)
