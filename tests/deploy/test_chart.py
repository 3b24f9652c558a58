"""The Helm chart: as it renders, as a real API server takes it, and as a mesh of local processes."""

import base64
import copy
import json
import tomllib

import httpx
import nats
import pytest
import yaml

from taskyard import Client
from taskyard.config.settings import Settings
from taskyard.contract.manifest import ToolRef
from taskyard_cli.admin.identity.accounts import accounts
from taskyard_cli.admin.identity.certificates import TlsFiles
from taskyard_cli.admin.identity.registry import Registry
from tests.deploy.kubelet import Kubelet, mounted
from tests.deploy.kubernetes import CHART, Kubernetes
from tests.mesh import ROOT, SERVICES, Mesh, eventually, eventually_sync
from tests.unit.test_docs import blocks, page

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(400)]

OWN_AGENT = {"source": (ROOT / "examples" / "agent.py").read_text()}
EVERYTHING = {
    "autoscaling": {"enabled": True},
    "callers": ["local", "Alice_1", "007"],
    "policy": {"callers": {"*": {"scopes": ["*"]}}, "operators": ["local"]},
    "collector": "http://jaeger.tracing.svc:4318",
    "jaegerUrl": "https://jaeger.example",
    "auditor": {"replicas": 2},
    "audit": {"databaseSecret": "postgres"},
    "nats": {"tlsSecret": "nats-tls", "storageClass": "fast", "nodeSelector": {"disk": "ssd"}},
    "admin": {"enabled": True},
    "gateway": {
        "apiKeysSecret": "keys",
        "trustedProxies": ["edge.ingress.svc", "10.0.5.0/24"],
        "oidc": {"issuer": "https://login.example/realm", "audience": "taskyard", "clientSecret": "oidc"}
        | {"consoleClientId": "console", "consoleClientSecret": "oidc"},
        "ingress": {"host": "tasks.example", "className": "edge", "tlsSecret": "site", "annotations": {"a": "b"}},
    },
    "imagePullSecrets": [{"name": "registry"}],
    "monitoring": {"podMonitor": True, "prometheusRule": True, "dashboard": True, "labels": {"release": "kube"}},
    "agents": {
        "text-agent": OWN_AGENT,
        "laptop": {"external": True},
        "websearch-agent": {"enabled": False},
        "knowledge-agent": {"enabled": True},
        "Billing_2": {
            "image": "billing:1",
            "args": ["serve", "/app/billing.py"],
            "replicas": 0,
            "autoscaling": {"enabled": False},
            "env": {
                "LIMIT": 10_000_000,
                "ON": True,
                "POD": {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            },
            "secrets": ["stripe"],
            "volumes": [{"name": "prices", "configMap": {"name": "prices"}}],
            "volumeMounts": [{"name": "prices", "mountPath": "/prices"}],
            "podLabels": {"azure.workload.identity/use": "true"},
            "serviceAccountAnnotations": {"azure.workload.identity/client-id": "1"},
            "egress": [{"ports": [{"port": 443}]}],
        },
    },
}
EXISTING = {
    "autoscaling": {"enabled": True},
    "secrets": {"existing": "mine", "extension": "creds"},
    "nats": {"url": "nats://nats.bus.svc.cluster.local, tls://192.0.2.7:4333", "monitoringEndpoint": "n.bus.svc:8222"},
}
SHAPES = {
    "defaults": {},
    "manual": yaml.safe_load(blocks(page("kubernetes.md"), "yaml")[0]),
    "everything": EVERYTHING,
    "existing": EXISTING,
    "small": {"nats": {"replicas": 1}, "networkPolicy": {"enabled": False}, "admin": {"stopServices": True}},
}
SUM = {"steps": [{"id": "sum", "capability": "calculator", "input": {"expression": "6 * 7"}}]}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    return Kubernetes(tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")).serving() as running:
        yield running


def files(objects, name="taskyard-credentials"):
    return {key: base64.b64decode(text).decode() for key, text in objects.named("Secret", name)["data"].items()}


def variables(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ask(kubelet, key):
    asked = {"json": {"input": "What is 6 * 7?"}, "headers": {"Authorization": f"Bearer {key}"} if key else {}}
    return httpx.post(f"{kubelet.url('gateway')}/responses", **asked, timeout=60, trust_env=False)


def secret(name, namespace, content):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace},
        "stringData": content,
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_it_lints_and_a_strict_server_admits_every_object_and_pod(cluster, shape):
    cluster.helm("lint", "--strict", values=SHAPES[shape])
    namespace = cluster.namespace()
    objects = cluster.render(SHAPES[shape], namespace, "a-release-whose-name-is-as-long-as-helm-will-have-any")
    cluster.apply(objects, "--dry-run=server")

    cluster.apply(objects.of("ServiceAccount").values())
    pods = [{"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(pod)} for pod in objects.pods().values()]
    for number, pod in enumerate(pods):
        pod["metadata"] |= {"name": f"pod-{number}", "namespace": namespace}
        if pod["spec"]["containers"][0]["name"] == "nats":
            pod["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    cluster.apply(pods, "--dry-run=server")
    for found in objects:
        service = found["metadata"]["labels"]["app.kubernetes.io/component"]
        assert found["metadata"]["name"].endswith(f"-{service.lower().replace('_', '-')}")

    del pods[0]["spec"]["securityContext"]
    assert "violates PodSecurity" in cluster.apply(pods[:1], "--dry-run=server", check=False).stderr
    objects[-1]["spec"]["typo"] = 1
    assert 'unknown field "spec.typo"' in cluster.apply(objects[-1:], "--dry-run=server", check=False).stderr


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"autoscalling": {}}, "autoscalling"),
        ({"planner": {"replicas": 0}}, "/planner/replicas"),
        ({"router": {"resources": {"limits": {"memory": "1 GB"}}}}, "/router/resources/limits/memory"),
        ({"nats": {"replicas": 2}}, "/nats/replicas"),
        ({"nats": {"url": "nats://user:password@nats"}}, "/nats/url"),
        ({"callers": ["a.b"]}, "/callers/0"),
        ({"callers": None}, "callers"),
        ({"gateway": {"oidc": {"issuer": "https://login.example"}}}, "gateway.oidc.audience"),
        ({"gateway": {"oidc": {"consoleClientId": "console"}}}, "needs gateway.oidc.issuer"),
        ({"gateway": {"oidc": {"issuer": "http://login.example"}}}, "/gateway/oidc/issuer"),
        ({"gateway": {"ingress": {"host": "https://tasks.example"}}}, "/gateway/ingress/host"),
        ({"gateway": {"trustedProxies": ["0.0.0.0/0"]}}, "/gateway/trustedProxies/0"),
        ({"gateway": {"enabled": False}, "agents": {"Gateway": {}}}, "would have one name"),
        ({"agents": {"a>": {}}}, "a>"),
        ({"agents": {"scoper": {}}}, "scoper"),
        ({"agents": {"mine": {"imgae": "x"}}}, "imgae"),
        ({"agents": {"Finance_Agent": {}}}, "would have one name"),
        ({"env": {"TASKYARD_DRAIN_SECONDS": "soon"}}, "TASKYARD_DRAIN_SECONDS"),
        ({"auditor": {"replicas": 2}}, "PostgreSQL"),
        ({"autoscaling": {"enabled": True, "maxReplicas": 1}}, "more than its autoscaling.maxReplicas"),
        ({"autoscaling": {"enabled": True}, "nats": {"url": "nats://nats"}}, "nats.monitoringEndpoint"),
    ],
)
def test_bad_values_are_refused(offline, values, cause):
    done = offline.helm("template", values=values, check=False)

    assert done.returncode
    assert cause in done.stderr


def test_the_chart_has_the_project_s_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())

    assert chart["appVersion"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_accounts_and_credentials_are_those_that_init_would_write(offline, tmp_path):
    issued = files(offline.render(EVERYTHING))
    registry = Registry(tmp_path)
    agents = ["Billing_2", "finance-agent", "knowledge-agent", "laptop", "text-agent", "utility-agent"]
    registry.prepare(agents)
    for caller in EVERYTHING["callers"]:
        registry.add_caller(caller)
    logins = {name: json.loads(text) for name, text in issued.items() if name.endswith(".json")}
    expected = {path.name: json.loads(path.read_text()) for path in registry.folder.iterdir()}

    assert logins == {name: login | {"password": logins[name]["password"]} for name, login in expected.items()}
    assert len({login["password"] for login in logins.values()}) == len(logins)
    found = json.loads(issued["accounts.conf"].removeprefix("accounts:"))
    needed = accounts(registry.names("caller"), agents)
    for account in needed.values():
        for user in account["users"]:
            user |= {field: logins[f"{user['user']}.json"][field] for field in ("user", "password")}
    assert unordered(found) == unordered(needed), "Bring files/grants.yaml and _identity.tpl in line with accounts.py."


def unordered(value):
    if isinstance(value, list):
        return sorted(map(unordered, value), key=str)
    return {key: unordered(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def test_each_pod_sees_only_its_own_credentials_and_keys(offline):
    objects = offline.render({})
    seen = {name: {path.rpartition("/")[2] for path in mounted(objects, pod)} for name, pod in objects.pods().items()}

    assert seen == {
        "nats": {"nats.conf", "accounts.conf"},
        "planner": {"planner.json"},
        "router": {"router.json"},
        "scoper": {"scoper.json", "token.key"},
        "auditor": {"auditor.json", "audit.key"},
        "gateway": {"gateway.json", "api-keys.json"},
        **{name: {f"agent-{name}.json"} for name in SERVICES if name.endswith("-agent")},
    }
    assert not any(pod["spec"]["automountServiceAccountToken"] for pod in objects.pods().values())


def test_the_defaults_are_durable_and_cover_the_drain(offline):
    agents = {
        "finance-agent": {"env": {"TASKYARD_DRAIN_SECONDS": "100"}},
        "utility-agent": {"longestToolSeconds": 3600},
    }
    objects = offline.render({"agents": agents})
    pods = objects.pods()

    assert objects.of("StatefulSet")["nats"]["spec"]["replicas"] == 3
    assert 'sync_interval: "always"' in objects.of("ConfigMap")["nats"]["data"]["nats.conf"]
    assert {variables(pods[name])["TASKYARD_STREAM_REPLICAS"] for name in SERVICES} == {"3"}
    assert set(objects.of("PodDisruptionBudget")) == {*SERVICES, "gateway", "nats"}
    assert pods["planner"]["spec"]["terminationGracePeriodSeconds"] == Settings().drain_seconds + 15
    assert {
        name: pods[f"{name}-agent"]["spec"]["terminationGracePeriodSeconds"] for name in ("finance", "utility")
    } == {"finance": ToolRef(name="any", scope="any").timeout + 100 + 15, "utility": 3600 + 25 + 15}
    assert objects.of("Deployment")["auditor"]["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize(
    ("values", "limit"), [({}, 8 * 2**30), ({"size": "500M"}, 4 * 10**8), ({"storeLimit": "2Ti"}, 2 * 2**40)]
)
def test_the_store_s_limit_is_below_its_volume(offline, values, limit):
    configuration = offline.render({"nats": values}).of("ConfigMap")["nats"]["data"]["nats.conf"]

    assert f"max_file_store: {limit}}}" in configuration


def test_values_reach_their_objects(offline):
    objects = offline.render(EVERYTHING)
    pods, deployments = objects.pods(), objects.of("Deployment")

    assert {name: o["spec"]["minReplicaCount"] for name, o in objects.of("ScaledObject").items()} == dict.fromkeys(
        ("finance-agent", "utility-agent", "text-agent"), 0
    ) | {"knowledge-agent": 1}
    assert {name: o["spec"]["minReplicas"] for name, o in objects.of("HorizontalPodAutoscaler").items()} == (
        dict.fromkeys(("planner", "router", "scoper", "gateway"), 2)
    )
    fixed = {name: o["spec"]["replicas"] for name, o in deployments.items() if "replicas" in o["spec"]}
    assert fixed == {"auditor": 2, "admin": 1, "Billing_2": 0}
    assert variables(pods["Billing_2"]).items() >= {"LIMIT": "10000000", "ON": "true"}.items()
    assert pods["Billing_2"]["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "stripe"}}]
    assert pods["Billing_2"]["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert {name for name in pods if "TASKYARD_AUDIT_DATABASE" in variables(pods[name])} == {"auditor", "admin"}
    assert objects.of("PrometheusRule")["alerts"]["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert objects.of("ConfigMap")["dashboard"]["data"]["taskyard.json"] == (CHART / "files/dashboard.json").read_text()


def test_the_gateway_s_address_and_logins_follow_its_values(offline):
    default, objects = offline.render({}), offline.render(EVERYTHING)
    given = variables(objects.pods()["gateway"])
    (rule,) = objects.of("Ingress")["gateway"]["spec"]["rules"]

    assert (rule["host"], given["TASKYARD_PUBLIC_URL"]) == ("tasks.example", "https://tasks.example")
    assert rule["http"]["paths"][0]["backend"]["service"]["name"] == "taskyard-gateway"
    assert (given["TASKYARD_OIDC_AUDIENCE"], given["TASKYARD_OIDC_CLIENT_SECRET"]) == ("taskyard", None)
    assert [given[f"TASKYARD_OIDC_CONSOLE_CLIENT_{name}"] for name in ("ID", "SECRET")] == ["console", None]
    assert given["TASKYARD_TRUSTED_PROXIES"] == "edge.ingress.svc,10.0.5.0/24"
    assert "TASKYARD_TRUSTED_PROXIES" not in variables(default.pods()["gateway"])
    assert "gateway" not in objects.of("Secret")
    assert not default.of("Ingress")
    assert not [o for o in offline.render({"gateway": {"enabled": False}}) if "gateway" in o["metadata"]["name"]]


def rules(objects, service, way):
    """(peer, port) for all that a service's policy lets in or out."""
    policy = objects.of("NetworkPolicy")[service]["spec"]
    assert policy["policyTypes"] == ["Ingress", "Egress"]
    assert policy["podSelector"]["matchLabels"].items() <= objects.pods()[service]["metadata"]["labels"].items()

    def peer(found):
        ((kind, selector),) = found.items()
        labels = selector.get("matchLabels", {})
        names = ("app.kubernetes.io/component", "kubernetes.io/metadata.name", "app.kubernetes.io/instance")
        return selector.get("cidr") or next((labels[name] for name in names if name in labels), f"any {kind}")

    return {
        (name, port["port"])
        for rule in policy[way]
        for name in [*map(peer, rule.get("to", rule.get("from", ())))] or ["anywhere"]
        for port in rule.get("ports", [{"port": "any"}])
    }


def test_network_policies(offline):
    own, existing = offline.render(EVERYTHING), offline.render(EXISTING)
    needed = {("kube-system", 53), ("nats", 4222), ("tracing", 4318)}

    assert set(own.of("NetworkPolicy")) == set(own.pods())
    for service in ("planner", "router", "scoper"):
        assert rules(own, service, "egress") == needed
        assert rules(existing, service, "egress") == {("kube-system", 53), ("bus", 4222), ("192.0.2.7/32", 4333)}
        keda = {("keda", 9464)} if service == "planner" else set()
        assert rules(own, service, "ingress") == {("any namespaceSelector", 9464), *keda}
    assert rules(own, "auditor", "egress") == needed | {("anywhere", 5432)}
    assert rules(own, "gateway", "egress") == needed | {("anywhere", 443)}
    assert rules(existing, "gateway", "egress") == rules(existing, "planner", "egress")
    assert rules(existing, "gateway", "ingress") == {("any namespaceSelector", 9464), ("any podSelector", 8080)}
    assert rules(own, "gateway", "ingress") - rules(existing, "gateway", "ingress") == {("any namespaceSelector", 8080)}
    assert rules(own, "finance-agent", "egress") == needed | {("anywhere", "any")}
    assert rules(own, "Billing_2", "egress") == needed | {("anywhere", 443)}
    assert rules(own, "nats", "egress") == {("kube-system", 53), ("nats", 6222)}
    clients = {("taskyard", 4222), ("any podSelector", 4222), ("nats", 6222)}
    assert rules(own, "nats", "ingress") == clients | {("keda", 8222)}
    assert rules(offline.render({}), "nats", "ingress") == clients


def test_keys_and_volumes_outlive_an_upgrade_an_uninstall_and_a_blind_render(cluster):
    namespace = cluster.namespace()
    first = cluster.install(namespace, {})
    same = cluster.install(namespace, {})
    assert same.pods() == first.pods()
    newer = cluster.install(namespace, {"image": {"tag": "newer"}, "autoscaling": {"enabled": True}})
    assert newer.pods()["nats"] == first.pods()["nats"]
    refused = cluster.helm("upgrade", "-n", namespace, "taskyard", values={"nats": {"replicas": 1}}, check=False)
    assert "Streams do not carry over" in refused.stderr
    cluster.run("helm", "uninstall", "-n", namespace, "taskyard")
    again = cluster.install(namespace, {})

    for later in (same, newer, again):
        assert files(later) == files(first)
        for name in ("taskyard-auditor", "taskyard-gateway"):
            assert files(later, name) == files(first, name)
        (before, after) = (objects.of("PersistentVolumeClaim")["auditor"]["metadata"] for objects in (first, later))
        assert (after["uid"], after.get("deletionTimestamp")) == (before["uid"], None)
    policy = again.of("StatefulSet")["nats"]["spec"]["persistentVolumeClaimRetentionPolicy"]
    assert set(policy.values()) == {"Retain"}
    blind = cluster.render({}, namespace).named("Secret", "taskyard-auditor")
    assert "immutable" in cluster.apply([blind], "--dry-run=server", check=False).stderr


def test_a_saved_audit_key_is_adopted_and_a_removed_password_is_made_again(cluster):
    namespace = cluster.namespace()
    saved = files(cluster.render({}), "taskyard-auditor")
    cluster.apply([secret("taskyard-auditor", namespace, saved)])
    cluster.helm("install", "--take-ownership", "-n", namespace, "taskyard", values={})
    first = cluster.install(namespace, {})
    removal = '{"data": {"router.json": null}}'
    cluster.run("kubectl", "patch", "-n", namespace, "secret", "taskyard-credentials", "-p", removal)
    second = cluster.install(namespace, {})

    assert files(second, "taskyard-auditor") == saved
    assert {name for name, text in files(first).items() if files(second)[name] != text} == {
        "router.json",
        "accounts.conf",
    }
    assert {name for name, pod in first.pods().items() if second.pods()[name] != pod} == {"router", "nats"}


def test_a_removed_name_is_not_issued_again_and_a_disabled_agent_keeps_its_own(cluster):
    namespace = cluster.namespace()
    both = {"callers": ["local", "alice"], "agents": {"billing": {}}}
    first = cluster.install(namespace, both)
    cluster.install(namespace, both | {"agents": {"billing": {"enabled": False}}})
    assert files(cluster.install(namespace, both)) == files(first)
    for _ in range(2):
        cluster.install(namespace, {"callers": ["local"]})
    planners = cluster.run("kubectl", "get", "-n", namespace, "deployment", "taskyard-planner", "-o", "json").stdout
    (container,) = json.loads(planners)["spec"]["template"]["spec"]["containers"]
    assert {"name": "TASKYARD_REMOVED_CALLERS", "value": "alice"} in container["env"]

    for field, identity in (("callers", "caller-alice"), ("agents", "agent-billing")):
        refused = cluster.helm("upgrade", "-n", namespace, "taskyard", values={field: both[field]}, check=False)
        assert f"{identity} was removed" in refused.stderr
    removal = '{"data": {"caller-alice.removed": null}}'
    cluster.run("kubectl", "patch", "-n", namespace, "secret", "taskyard-credentials", "-p", removal)
    again = files(cluster.install(namespace, {"callers": both["callers"]}))
    assert again["caller-alice.json"] != files(first)["caller-alice.json"]


async def test_the_files_of_init_serve_as_an_existing_secret_with_tls(cluster, tmp_path):
    namespace = cluster.namespace()
    values = {"demo": True, "secrets": {"existing": "mine"}, "nats": {"tlsSecret": "tls"}, "admin": {"enabled": True}}
    values["agents"] = {"finance-agent": {"enabled": False}, "websearch-agent": {"enabled": False}}
    assert cluster.render(values) == cluster.render(values)
    assert not cluster.render(values).of("Secret")

    with Mesh(tmp_path, nats=False) as mesh:
        assert mesh.command("init", "--tls").returncode == 0
        paths = [*(mesh.data / "credentials").iterdir(), *(mesh.data / "keys").iterdir(), mesh.data / "accounts.conf"]
        mine = {path.name: path.read_text() for path in paths} | {"route.password": "0123456789abcdef"}
        tls = TlsFiles(mesh.data)
        pems = {"ca.crt": tls.authority, "tls.crt": tls.certificate, "tls.key": tls.key}
        cluster.apply(
            [secret("mine", namespace, mine), secret("tls", namespace, {k: p.read_text() for k, p in pems.items()})]
        )
        kubelet = Kubelet(mesh)
        kubelet.apply(cluster.install(namespace, values))

        assert "42" in succeeded(kubelet.admin("run", "What is 6 * 7?"))
        key = succeeded(mesh.command("api-key", "add", "alice")).strip()
        assert [ask(kubelet, given).status_code for given in (None, key)] == [401, 401]
        cluster.apply([secret("mine", namespace, mine | {"api-keys.json": (mesh.data / "api-keys.json").read_text()})])
        assert kubelet.apply(cluster.install(namespace, values)) == []
        assert "42" in ask(kubelet, key).json()["taskyard"]["answer"]


async def test_the_installed_release_runs_scales_and_upgrades(cluster, tmp_path):
    namespace = cluster.namespace()
    values = {"demo": True, "autoscaling": {"enabled": True}, "admin": {"enabled": True}}

    def client(objects, caller):
        (path := tmp_path / f"{caller}.json").write_text(files(objects)[f"caller-{caller}.json"])
        return Client(f"nats://{kubelet.address(kubelet.nodes()[0], 4222)}", caller=caller, credentials=path)

    def triggers(objects):
        return {name: o["spec"]["triggers"][0]["metadata"] for name, o in objects.of("ScaledObject").items()}

    with Mesh(tmp_path, nats=False) as mesh:
        kubelet = Kubelet(mesh)
        kubelet.apply(first := cluster.install(namespace, values))
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await nats.connect(f"nats://{kubelet.address(kubelet.nodes()[0], 4222)}", allow_reconnect=False)
        assert set(triggers(first)) == {name for name in SERVICES if name.endswith("-agent")}
        await eventually(lambda: all(kubelet.backlog(trigger) == 0 for trigger in triggers(first).values()), 60)

        assert ask(kubelet, None).status_code == 401
        assert "42" in ask(kubelet, files(first, "taskyard-gateway")["local.key"]).json()["taskyard"]["answer"]

        kubelet.stop("utility-agent")
        trigger = triggers(first)["utility-agent"]
        async with client(first, "local") as local:
            for number in range(12):
                await local.submit(SUM, task_id=f"queued-{number}")
            await eventually(lambda: kubelet.backlog(trigger) == 12, 60)
            assert (
                kubelet.whole_backlog(first.of("ScaledObject")["utility-agent"]["spec"]["triggers"][1]["metadata"])
                == 12
            )
            assert kubelet.backlog(triggers(first)["finance-agent"]) == 0
            kubelet.start("utility-agent", first.pods()["utility-agent"])
            await eventually(lambda: kubelet.backlog(trigger) == 0, 60)
            assert {(await local.wait(f"queued-{number}")).status for number in range(12)} == {"completed"}

        values |= {"callers": ["local", "alice"], "agents": {"text-agent": OWN_AGENT}}
        second = cluster.install(namespace, values | {"secrets": {"tokenKeyVersion": 2}})
        assert set(kubelet.apply(second)) == {*kubelet.nodes(), "text-agent"}
        changed = {name for name, text in files(first).items() if files(second)[name] != text}
        assert changed == {"accounts.conf", "token.key", "token.version"}
        kubelet.running["scoper"][1].wait_for_log("Tokens are now signed with the key")
        await eventually(lambda: kubelet.backlog(triggers(second)["text-agent"]) == 0, 60)
        async with client(second, "alice") as alice, client(first, "local") as local:
            result = await alice.ask(
                {"steps": [{"id": "n", "capability": "count_words", "input": {"text": "one two"}}]}
            )
            assert result.status == "completed"
            assert (await local.get("queued-0")).status == "completed"
        assert ask(kubelet, files(second, "taskyard-gateway")["alice.key"]).json()["status"] == "completed"
        eventually_sync(lambda: "queued-11" in kubelet.admin("audit", "export").stdout, 60)

        succeeded(kubelet.admin("backup", "mesh.zip"))
        kubelet.lose_everything()
        values |= {"secrets": {"tokenKeyVersion": 2}}
        assert kubelet.apply(cluster.install(namespace, values | {"admin": {"stopServices": True}})) == [
            *reversed(kubelet.nodes())
        ]
        succeeded(kubelet.admin("restore", "mesh.zip"))
        kubelet.apply(cluster.install(namespace, values))
        async with client(first, "local") as local:
            assert (await local.get("queued-0")).status == "completed"
        succeeded(kubelet.admin("audit", "verify"))
