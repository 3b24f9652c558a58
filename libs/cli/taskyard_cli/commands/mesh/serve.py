"""`taskyard serve`: runs services in this process."""

import asyncio
import logging
import os
from collections import Counter
from pathlib import Path

from taskyard import Agent, TaskyardError
from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import did_you_mean
from taskyard.runtime import host
from taskyard.runtime.service import Service
from taskyard.telemetry import logs
from taskyard_cli import plugins
from taskyard_cli.admin import features
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.exits import SUCCESS, exit_code_of_error

_EPILOG = """
It waits for NATS if need be, and prints "serving NAME" for each service. Ctrl-C or SIGTERM drains its agents and then
its other services, and a second Ctrl-C stops at once.

A Python file gives each Agent at its top level, and can import its neighbours. A folder gives one agent, named after
the folder, with the tools of its .yaml and .yml manifests. A manifest's capability_tags are the tool's capabilities,
and its handler is looked for beside it first. A package's entry point may name an Agent, or a function that returns
one.

--reload watches the file or the manifests, and every Python file in or below their folder, apart from hidden folders.
If the code fails to load, it prints the error and waits for the next save. Open workflows replay on the new code. Where
a folder gives no file events, as on some mounts, set WATCHFILES_FORCE_POLLING=1.
"""


def main(argv: list[str]) -> int:
    parser = Parser("serve", json=False, caller=False)
    parser.epilog = _EPILOG
    parser.add_argument(
        "targets", nargs="+", metavar="NAME|FILE|FOLDER", help="a service's name, a Python file, or YAML manifests"
    )
    parser.add_argument("--reload", action="store_true", help="start again whenever a file is saved")
    parser.add_demo()
    options = parser.parse_intermixed_args(argv)
    if options.demo:
        os.environ["DEMO_MODE"] = "1"
    settings = load_settings()
    if options.reload:
        return _serve_and_reload(options.targets)
    logs.configure_logs(settings.log_level, settings.log_format)
    try:
        _serve(options.targets, settings)
    except TaskyardError as error:
        if not logs.is_json(settings.log_format):
            raise
        logging.getLogger(__name__).error("%s", error)
        return exit_code_of_error(error.code)
    return SUCCESS


def _serve(targets: list[str], settings: Settings) -> None:
    found = [each for target in targets for each in _resolve(target)]
    services = [each.__service__() if isinstance(each, Agent) else each for each in found]
    name, count = Counter(service.name for service in services).most_common(1)[0]
    if count > 1:
        raise TaskyardError("invalid_input", f"{name} is given {count} times. Start one process for each replica.")
    host.serve(services, settings)


def _serve_and_reload(targets: list[str]) -> int:
    from taskyard_cli.local.reloading import Sources, serve_and_reload

    paths = [_existing(target) for target in targets if target not in plugins.services()]
    if not paths:
        raise TaskyardError("invalid_input", "--reload watches a file or a folder, and only names were given.")
    asyncio.run(serve_and_reload(targets, Sources(paths)))
    return SUCCESS


def _resolve(target: str) -> list[Service | Agent]:
    entries = plugins.services()
    if target in entries:
        features.check_installed(target)
        try:
            found = entries[target].load()
        except ImportError as error:
            raise TaskyardError("unavailable", f"Cannot load {target} from {entries[target].value}: {error}.") from None
        if callable(found):
            found = found()
        if not isinstance(found, Service | Agent):
            raise TaskyardError("invalid_input", f"{entries[target].value} gives neither a Service nor an Agent.")
        return [found]
    from taskyard.agent.loading import load_agents

    return list(load_agents(_existing(target)))


def _existing(target: str) -> Path:
    if not os.path.exists(target):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        hint = did_you_mean(target, plugins.services()) or f" The services are: {', '.join(plugins.services())}."
        raise TaskyardError("invalid_input", f"{target[:200]!r} is not a service, a file or a folder.{hint}")
    return Path(target)
