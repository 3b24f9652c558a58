"""The checks of `taskyard doctor`. Nothing here downloads or changes anything."""

import contextlib
import difflib
import itertools
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

from taskyard import TaskyardError, ToolInfo
from taskyard.agent.workflows.differences import in_version
from taskyard.bus import partitions
from taskyard.client.admin import AdminClient
from taskyard.config.settings import Settings
from taskyard.contract.errors import did_you_mean
from taskyard.contract.ownership import KeptOut
from taskyard.contract.spelling import normalize_name
from taskyard.security import keys
from taskyard_cli import plugins
from taskyard_cli.admin import features
from taskyard_cli.admin.backups import access
from taskyard_cli.admin.identity.isolation import faults_in_accounts, identities_in
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.client.mesh_status import MeshStatus, ServiceStatus, mesh_status
from taskyard_cli.client.open_runs import OpenRuns, VersionRuns, open_runs
from taskyard_cli.display.text import counted
from taskyard_cli.local.guards import last_guards
from taskyard_cli.local.mesh import names_a_mesh
from taskyard_cli.local.server.nats_server import find_nats_server
from taskyard_embeddings import local_model, model_files

Level = Literal["ok", "warning", "problem"]
Finding = tuple[Level, str]

_NEEDED = ("planner", "router", "scoper")
"""No task ends without these."""
_PROVIDERS = {
    "yahoo-quote": (("finnhub-quote",), "Nothing stands in for Yahoo: finance-agent has no TASKYARD_FINNHUB_API_KEY."),
    "duckduckgo-search": (
        ("tavily-search", "brave-search", "searxng-search"),
        "Search has only DuckDuckGo: websearch-agent has no TASKYARD_TAVILY_API_KEY, TASKYARD_BRAVE_API_KEY "
        "or TASKYARD_SEARXNG_URL.",
    ),
}
"""For a tool that needs no key: the tools that a key would add beside it, and the warning if none is in the catalog."""


class Check(msgspec.Struct):
    name: str
    level: Level
    message: str


def check_python() -> Check:
    return Check("python", "ok", f"Python {platform.python_version()}, taskyard {plugins.version()}")


def check_machine(settings: Settings) -> Iterator[Check]:
    checks: dict[str, Callable[[Settings], Finding]] = {
        "settings": _settings,
        "nats-server": _nats_server,
        "data": _data_folder,
        "keys": _keys,
        "policy": _policy,
        "embeddings": _embeddings,
    }
    if local_model.is_named_in(os.environ):
        checks["local model"] = _local_model
    for name, check in checks.items():
        try:
            yield Check(name, *check(settings))
        except TaskyardError as error:
            yield Check(name, "problem", error.message)


async def check_mesh(settings: Settings, caller: str | None) -> list[Check]:
    checks = [*await _check_accounts(settings), *await _check_services(settings, caller)]
    if any((check.name, check.level) == ("mesh", "problem") for check in checks):
        checks += await _check_growth(settings)
    return checks


async def _check_growth(settings: Settings) -> list[Check]:
    """No planner answers while a growth is under way or was cut short, so this reads NATS as one, if it may."""
    with contextlib.suppress(TaskyardError):
        async with access.as_planner(settings) as bus:
            if size := (await partitions.read(bus)).growing_to:
                problem = f"Growing to {size} partitions is under way or was cut short, and planners wait for it."
                advice = f"If it was cut short, stop the planners and run `taskyard partitions {size}` again."
                return [Check("partitions", "problem", f"{problem} {advice}")]
    return []


async def _check_accounts(settings: Settings) -> list[Check]:
    if settings.nats_creds is None:
        return []
    if not settings.nats_creds.is_dir():
        return [
            Check("accounts", "ok", "Not checked. For that, set NATS_CREDS to the folder of everyone's credentials.")
        ]
    try:
        found = await faults_in_accounts(settings, identities_in(settings.nats_creds))
    except TaskyardError as error:
        return [Check("accounts", "problem", error.message)]
    advice = "`taskyard init` writes accounts.conf afresh, and prints what another NATS must provide."
    wrong = [Check(name, "problem", " ".join([*faults, advice])) for name, faults in found.items() if faults]
    return wrong or [Check("accounts", "ok", f"{counted(len(found), 'account')}, each with its own subjects alone")]


async def _check_services(settings: Settings, caller: str | None) -> list[Check]:
    connected = False
    try:
        async with AdminClient(caller=caller) as client:
            connected = True
            if not client.bus.has_jetstream:
                return [Check("mesh", "problem", f"NATS at {client.bus.address} has no JetStream. Start it with -js.")]
            mesh = await mesh_status(client)
            catalog = await client.tools()
            open_work = [*await _check_pauses(client), *await _check_workflows(client, mesh)]
    except TaskyardError as error:
        if connected or names_a_mesh(settings):
            return [Check("mesh", "problem", error.message)]
        return [Check("mesh", "ok", "None is up, and NATS_URL is not set, so `taskyard run` starts its own.")]
    services = {name: ServiceStatus(name) for name in (*_NEEDED, "auditor")} | {s.name: s for s in mesh.services}
    found = Check("mesh", "ok", f"{client.bus.address}, in {'demo' if mesh.demo else 'live'} mode")
    checks = [found, *(Check(name, *_service(service)) for name, service in services.items())]
    checks += open_work
    checks += _kept_out(mesh.kept_out)
    checks += _policy_in_force(services["scoper"], catalog)
    tools = {tool["name"] for tool in catalog}
    lacking = [advice for tool, (keyed, advice) in _PROVIDERS.items() if tool in tools and tools.isdisjoint(keyed)]
    if lacking and not mesh.demo:
        checks.append(Check("providers", "warning", " ".join(lacking)))
    return checks


async def _check_pauses(client: AdminClient) -> list[Check]:
    """A warning for each, since a pause that is forgotten holds its steps for good."""
    return [
        Check(each.name, "warning", f"{each.by} paused it at {each.since}. `taskyard resume '{each.name}'` ends that.")
        for each in await client.paused()
    ]


async def _check_workflows(client: AdminClient, mesh: MeshStatus) -> list[Check]:
    """A check for each workflow that has open runs. If a service that this needs is down, its own check says so."""
    if not {"auditor", "scoper"} <= {service.name for service in mesh.services if service.replicas}:
        return []
    try:
        runs = await open_runs(client, mesh)
    except TaskyardError as error:
        return [Check("workflows", "warning", f"Their open runs cannot be listed. {error.message}")]
    groups = itertools.groupby(runs.counts, lambda each: f"{each.agent} {each.workflow}")
    return [Check(name, *_workflow(list(counts), runs)) for name, counts in groups]


def _workflow(counts: list[VersionRuns], runs: OpenRuns) -> Finding:
    first, up = counts[0], counts[0].versions_up
    began = ", ".join(f"{each.open:,} began under version {each.version}" for each in counts)
    whose = "" if runs.owner is None else f" of {runs.owner}"
    message = f"{counted(sum(each.open for each in counts), 'open run')}{whose}: {began}."
    too_new = [each.version for each in counts if all(in_version(each.version, own) for own in up)]
    if not up:
        message += " No replica that is up has this workflow."
    elif too_new:
        message += f" Only version {', '.join(up)} is up, which takes no run of version {', '.join(too_new)}."
    elif other := [each.version for each in counts if each.version not in up]:
        message += f" Version {', '.join(up)} is up, and needs the code for version {', '.join(other)} until they end."
    if waiting := sum(each.waiting_for_code for each in counts):
        message += f" {waiting:,} {'waits' if waiting == 1 else 'wait'} for code."
        own = (run for run in runs.waiting_for_code if (run.agent, run.workflow) == (first.agent, first.workflow))
        message += next((f" In task {run.task_id} of {run.caller}: {run.differs}" for run in own), "")
    return "warning" if waiting or too_new else "ok", message


def _policy_in_force(scoper: ServiceStatus, catalog: list[ToolInfo]) -> Iterator[Check]:
    """Check the policy of the running scoper. An entry with a misspelt tool's name guards nothing."""
    notes = next((replica.notes for replica in scoper.replicas if "policy_file" in replica.notes), None)
    if notes is None:
        return
    yield Check("mesh policy", "ok", notes["policy_file"] or "None is in force, so every caller has every scope.")
    offered = {name for tool in catalog for name in (tool["name"], *tool["capabilities"])}
    known, guarded = set(map(normalize_name, offered)), set(map(normalize_name, notes["policy_tools"]))
    for name in (name for name in notes["policy_tools"] if normalize_name(name) not in known):
        hint = did_you_mean(name, (each for each in offered if normalize_name(each) not in guarded))
        message = f"tools.{name} names no tool or capability in the catalog, so it guards nothing.{hint}"
        yield Check("mesh policy", "warning", message)


def _kept_out(tools: list[KeptOut]) -> Iterator[Check]:
    """A check for each agent whose capability another owns. If the policy chose the owner, it is only a warning."""
    for agent in dict.fromkeys(tool.agent for tool in tools):
        first, *rest = (tool for tool in tools if tool.agent == agent)
        more = f" Also kept out: {', '.join(tool.tool for tool in rest)}." if rest else ""
        if first.pinned:
            yield Check(f"{agent} tools", "warning", f"{first}{more}")
        else:
            advice = f"If {first.served_by[0]} is gone for good, run `taskyard agent forget {first.served_by[0]}`."
            yield Check(f"{agent} tools", "problem", f"{first} {advice}{more}")


def _service(service: ServiceStatus) -> Finding:
    if not service.replicas:
        waiting = f", and has {counted(service.backlog, 'message')} waiting" if service.backlog else ""
        level: Level = "problem" if service.backlog or service.name in _NEEDED else "warning"
        return level, f"It has no replica{waiting}. Start one with `taskyard serve`."
    replicas = counted(len(service.replicas), "replica")
    if versions := service.versions:
        replicas += f", of version{'s' if ', ' in versions else ''} {versions}"
    warnings = dict.fromkeys(str(each.notes["warning"]) for each in service.replicas if each.notes.get("warning"))
    return ("warning", f"{replicas}. {' '.join(warnings)}") if warnings else ("ok", replicas)


def _settings(settings: Settings) -> Finding:
    known = sorted(Settings.variables())
    # Agents have settings of their own, so only a near miss is reported.
    short = [name.removeprefix("TASKYARD_") for name in known]
    for name in sorted(os.environ):
        ours = name.startswith("TASKYARD_") and name not in known
        if ours and (close := difflib.get_close_matches(name.removeprefix("TASKYARD_"), short, 1, 0.85)):
            return "warning", f"{name} is not a setting. Did you mean {known[short.index(close[0])]}?"
    given = sorted(map(Settings.variable, settings.model_fields_set))
    return "ok", ", ".join(given) or "The defaults"


def _nats_server(settings: Settings) -> Finding:
    if server := find_nats_server(settings):
        return "ok", f"{server.version} at {server.path}"
    if names_a_mesh(settings):
        return "ok", "None is here, and none is needed for the mesh at NATS_URL."
    return "warning", "None of version 2.14 or later is here. `taskyard up` and `taskyard run` fetch one."


def _data_folder(settings: Settings) -> Finding:
    folder = settings.data.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110 (never raises)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        level: Level = "warning" if names_a_mesh(settings) else "problem"  # A caller writes nothing there.
        return level, f"{nearest} is not a folder that you can write to. Set TASKYARD_DATA, or give `up` --data."
    free = shutil.disk_usage(nearest).free / 2**30
    return "ok" if free >= 1 else "warning", f"{folder}, with {free:,.1f} GiB free"


def _keys(settings: Settings) -> Finding:
    found, problems, warnings = [], [], []
    registry = Registry(settings.data)
    for service, key in (("scoper", keys.TOKEN_KEY), ("auditor", keys.AUDIT_KEY)):
        folder = registry.own / service if registry.is_split else settings.data
        path = folder / key
        try:
            keys.read_key(path)
            found.append(str(path))
        except (FileNotFoundError, NotADirectoryError):
            # A scoper makes itself a new key, and so does an auditor that has signed nothing.
            if key == keys.AUDIT_KEY and os.path.exists(folder / "audit.head"):  # noqa: PTH110 (never raises)
                problems.append(f"{path} is missing, and the audit cannot go on without it. Take it from a backup.")
            elif key == keys.TOKEN_KEY and os.path.exists(registry.accounts_file):  # noqa: PTH110
                warnings.append(f"{path} is missing. Restart a scoper, which makes a new one.")
        except OSError as error:
            problems.append(f"{path} cannot be read: {error.strerror}.")
        except TaskyardError as error:
            problems.append(error.message)
    if problems or warnings:
        return "problem" if problems else "warning", " ".join(problems + warnings)
    return "ok", ", ".join(found) or "None is kept here."


def _policy(settings: Settings) -> Finding:
    if settings.policy is None:
        if last := last_guards(settings.data).policy:
            return "ok", f"None is set here, and the mesh in {settings.data} last ran with {last}."
        return "ok", "None is set, so on a mesh started here every caller has every scope."
    policy = plugins.policy_function("load")(settings.policy)
    return "ok", f"{settings.policy}, with {counted(len(policy.callers), 'caller')}"


def _local_model(settings: Settings) -> Finding:
    source = local_model.source_in(os.environ)
    if not features.is_installed("local"):
        return "problem", f"It needs the extra `local`. Install it with: {features.how_to_install('local')}"
    if source and (folder := local_model.find(source, settings)):
        return "ok", str(folder)
    return "warning", f"{source} is not downloaded. `taskyard up` or model-agent fetches it as it starts."


def _embeddings(settings: Settings) -> Finding:
    if folder := model_files.find_model(settings):
        return "ok", str(folder)
    if model_files.is_off(settings):
        return "warning", "The model is off (TASKYARD_EMBEDDINGS), so a router here matches words."
    return "warning", "The model is not downloaded. A router here matches words until it can fetch it."
