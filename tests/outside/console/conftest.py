"""One mesh and one browser. Every page fails its test on a script error, a CSP violation or an outside request."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from taskyard.testing import ScriptedModel
from tests.gateway import RunningGateway
from tests.mesh import ROOT, SERVICES, Mesh

QUIET = ["--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
POLICY = """
callers:
  thinker: {scopes: ["*"]}
  "*": {scopes: ["finance:*", "calc:*", "web:*", "desk:*", "billing:*"]}
operators: [local, olga]
"""


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH. Run tests/outside/console/prepare.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="package")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="package")
def gateway(browser, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "policy.yaml").write_text(POLICY)
    env = {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_JAEGER_URL": "http://jaeger.invalid"}
    with Mesh(folder, env | model.env | {"TASKYARD_HTTP_RATE": "10000"}) as mesh:
        mesh.serve(*SERVICES, "model-agent", Path(__file__).with_name("desk.py"), ROOT / "tests/agents/errands.py")
        yield RunningGateway(mesh)


@pytest.fixture
def visit(browser, gateway):
    """Opens a page, signed in unless `caller` is None."""
    contexts, faults = [], []

    def open_page(caller, place="", at=gateway, provider=None, **options):
        usual = {"viewport": {"width": 1360, "height": 900}, "locale": "en-US", "reduced_motion": "reduce"}
        context = browser.new_context(**usual | options)
        contexts.append(context)
        page = context.new_page()
        page.expose_function("violated", faults.append)
        page.add_init_script("addEventListener('securitypolicyviolation', (e) => violated(e.violatedDirective))")
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        ours = (f"{at.url}/", f"blob:{at.url}/")
        if provider:
            ours += (f"{provider}/",)
            context.route(lambda url: url.startswith(provider), _without_outside_files)
        context.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        key = caller and at.key(caller)
        page.goto(f"{at.url}/#/{place}")
        if key:
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("navigation")).to_be_visible()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def _without_outside_files(route):
    """The mock provider's pages name styles and scripts on the internet, which they work without."""
    reply = route.fetch(max_redirects=0)
    route.fulfill(response=reply, body=re.sub(r'\b(href|src)="https://[^"]*"', "", reply.text()))
