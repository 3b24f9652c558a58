"""What users may rely on is listed in public-surface.txt, and stays."""

import argparse
import inspect
import re
from pathlib import Path

import msgspec
import pytest
from pydantic_settings import BaseSettings

import taskyard
from taskyard import providers, testing
from taskyard.contract.result import TaskPage
from taskyard.integrations.pydantic_ai import TaskyardDurability
from taskyard.providers.environment import ProviderSettings
from taskyard_bridge.agent import BridgeSettings
from taskyard_cli import plugins
from taskyard_cli.main import COMMANDS, main
from taskyard_gateway import app as gateway_app
from taskyard_gateway.auth.login import Login
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.settings import GatewaySettings
from taskyard_knowledge.agent import KnowledgeSettings
from taskyard_model.settings import ModelSettings
from tests.mesh import ROOT

LISTING = Path(__file__).with_name("public-surface.txt")
GONE = f"""These are in {LISTING.name}, and the code no longer has them. Users' programs rely on them, so put them back.
To rename one, keep the old name too. A signature's line may be changed only for a new argument with a default."""
NEW = f"""These are public, and not in {LISTING.name}. Every later release must keep them working, so make them private,
or else document them and add these lines."""


def signature(function):
    """The names, kinds and defaults of its arguments, which are what a call depends on."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


def members(name, kind):
    # Only the SDK makes a Context, a Flow or a Mesh, and settings are made by `load`.
    if kind not in (
        taskyard.Context,
        taskyard.Flow,
        testing.Mesh,
        providers.EnvironmentSettings,
    ) and inspect.isfunction(kind.__init__):
        yield f"{name}{signature(kind.__init__)}"
    ours = [base for base in kind.__mro__ if base.__module__.startswith("taskyard")]
    for base in ours:
        assigned = re.findall(r"^ {8}self\.(\w+)(?:: .*)? = ", inspect.getsource(base), re.MULTILINE)
        for member in {*vars(base), *inspect.get_annotations(base), *assigned}:
            value = getattr(kind, member, None)
            if not member.startswith("_") and not hasattr(
                BaseSettings if issubclass(kind, BaseSettings) else object, member
            ):
                waits = " async" * inspect.iscoroutinefunction(value)
                yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}{waits}"
            elif member in ("__enter__", "__aenter__"):
                yield f"{name}.{member}"


def python_names():
    for module in (taskyard, providers, testing):
        for exported in module.__all__:
            name, value = f"{module.__name__}.{exported}", getattr(module, exported)
            yield name + (signature(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value):
                yield from members(name, value)
    # Its members are pydantic-ai's to name.
    yield f"{TaskyardDurability.__module__}.{TaskyardDurability.__name__}"
    # What the Client gives back holds these, under no exported name.
    for name, schema in msgspec.json.schema_components([taskyard.Result, TaskPage])[1].items():
        yield from (f"{name}.{field}" for field in schema.get("properties", ()) if name != "Result")


def options(parser):
    yield parser.prog
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for inner in action.choices.values():
                yield from options(inner)
        elif not isinstance(action, argparse._HelpAction):
            for flag in action.option_strings or [""]:
                yield from (" ".join(filter(None, (parser.prog, flag, word))) for word in action.choices or [""])


def commands(monkeypatch):
    parsers = []
    monkeypatch.setattr(argparse.ArgumentParser, "print_help", lambda parser, file=None: parsers.append(parser))
    monkeypatch.setattr("taskyard.config.environment.read_dotenv", dict)
    for name in (*COMMANDS, *plugins.commands()):
        with pytest.raises(SystemExit):
            main([name, "--help"])
    return [line for parser in parsers for line in options(parser)]


def settings():
    yield from GatewaySettings.variables()
    for kind in (ModelSettings, BridgeSettings, KnowledgeSettings, ProviderSettings):
        yield from kind.variables()
    for path in ROOT.glob("services/*-agent/**/*.py"):
        source = path.read_text()
        yield from re.findall(r'"(TASKYARD_[A-Z_]+)"', source)
        for key in re.findall(r'(?:Provider|super\(\)\.__init__)\(\s*"[^"]+",\s*"([A-Z_]+)"', source):
            yield from (f"TASKYARD_{key}_URL", f"TASKYARD_{key}_RATE_LIMIT")
    yield from re.findall(r'"(TASKYARD_[A-Z_]+)"', inspect.getsource(providers.environment))


def paths(routes):
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from paths(included.routes)
        elif not route.path.startswith("/console"):  # Only the console's own page uses these.
            yield from (f"{method} {route.path_format}" for method in route.methods)


async def routes(data):
    gateway = Gateway(GatewaySettings(orka=True, data=data, oidc_issuer="http://127.0.0.1", oidc_audience="yard"))
    async with gateway.exit_stack:
        outer = await gateway_app.build(gateway, Login(gateway.settings), lambda failed: None)
    return list(paths(outer._app._app._app.routes))


async def test_the_public_surface_is_the_one_that_is_listed(monkeypatch, tmp_path):
    found = {
        "python": python_names(),
        "command": commands(monkeypatch),
        "service": plugins.services(),
        "setting": settings(),
        "route": await routes(tmp_path),
    }
    present = {f"{kind} {line}" for kind, lines in found.items() for line in lines}
    listed = {line for line in LISTING.read_text().splitlines() if not line.startswith("#")}

    changes = {GONE: listed - present, NEW: present - listed}
    if report := "\n\n".join("\n".join([why, "", *sorted(lines)]) for why, lines in changes.items() if lines):
        pytest.fail(report, pytrace=False)
