"""Checks a page with axe-core, and that it needs no sideways scrolling."""

import contextlib
from collections.abc import Iterator

from playwright.sync_api import Page

from tests.mesh import ROOT

AXE = ROOT / ".outside/console/node_modules/axe-core/axe.min.js"
PHONE = {"width": 390, "height": 720}
_PROBLEMS = """async (rules) => {
  const options = { resultTypes: ["violations"], preload: false, rules: { "target-size": { enabled: true } } };
  const { violations } = await axe.run(document, rules ? { ...options, runOnly: rules, rules: {} } : options);
  const found = violations.flatMap(({ id, nodes }) => nodes.map((at) => `${id}: ${at.html} ${at.failureSummary}`));
  const { scrollWidth, clientWidth } = document.documentElement;
  return scrollWidth > clientWidth ? [...found, `It scrolls sideways: ${scrollWidth} px in ${clientWidth}.`] : found;
}"""
_TWO_FRAMES = "() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))"


def assert_accessible(page: Page) -> None:
    """Check the page as it stands, in both themes, at its own size and at a phone's. Wait for its content first."""
    if not page.evaluate("'axe' in window"):
        assert AXE.exists(), "There is no axe-core. Run tests/outside/console/prepare."
        # The debugger's protocol runs it, so the page's Content-Security-Policy stays as it is.
        page.evaluate(AXE.read_text() + "; 0")
    problems = []
    with _restoring(page):
        for size in dict.fromkeys((tuple(page.viewport_size.values()), tuple(PHONE.values()))):
            page.set_viewport_size(dict(zip(PHONE, size, strict=True)))
            # A theme changes only colours, so the second needs only the rules about those.
            for theme, rules in (("light", None), ("dark", ["color-contrast", "link-in-text-block"])):
                page.evaluate("theme => document.documentElement.dataset.theme = theme", theme)
                page.evaluate(_TWO_FRAMES)
                problems += [f"[{theme}, {size[0]} px] {each}" for each in page.evaluate(_PROBLEMS, rules)]
    assert not problems, "\n".join(problems)


@contextlib.contextmanager
def _restoring(page: Page) -> Iterator[None]:
    size, theme = page.viewport_size, page.evaluate("document.documentElement.dataset.theme")
    yield
    page.set_viewport_size(size)
    page.evaluate("theme => document.documentElement.dataset.theme = theme", theme)
