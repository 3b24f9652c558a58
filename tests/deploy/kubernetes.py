"""Helm, and a real Kubernetes API server on loopback. It stores and checks objects, and runs no pod."""

import contextlib
import json
import os
import secrets
import subprocess

import yaml

from taskyard_cli.local.process_group import ProcessGroup
from taskyard_cli.local.server.nats_server import HOST
from tests.mesh import ROOT, eventually_sync
from tests.ports import free_port

CHART = ROOT / "deploy" / "helm" / "taskyard"


def _object(**properties):
    return {"type": "object", "properties": properties}


def _list(item):
    return {"type": "array", "items": item}


_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_LABELS = {"type": "object", "additionalProperties": _TEXT}
_RULE = _object(
    alert=_TEXT, record=_TEXT, expr=_TEXT, keep_firing_for=_TEXT, labels=_LABELS, annotations=_LABELS, **{"for": _TEXT}
)
# Only the fields that the chart may use, so that the server refuses any other.
_CUSTOM = {
    ("keda.sh", "v1alpha1", "ScaledObject"): _object(
        scaleTargetRef=_object(name=_TEXT),
        fallback=_object(failureThreshold=_NUMBER, replicas=_NUMBER, behavior=_TEXT),
        triggers=_list(_object(type=_TEXT, metadata=_LABELS)),
        **dict.fromkeys(
            ("minReplicaCount", "maxReplicaCount", "pollingInterval", "cooldownPeriod", "initialCooldownPeriod"),
            _NUMBER,
        ),
    ),
    ("monitoring.coreos.com", "v1", "PodMonitor"): _object(
        jobLabel=_TEXT,
        selector=_object(matchLabels=_LABELS),
        podMetricsEndpoints=_list(_object(port=_TEXT, path=_TEXT, interval=_TEXT)),
    ),
    ("monitoring.coreos.com", "v1", "PrometheusRule"): _object(
        groups=_list(_object(name=_TEXT, interval=_TEXT, rules=_list(_RULE)))
    ),
}


class Objects(list):
    def of(self, kind):
        """By the service that each belongs to."""
        return {o["metadata"]["labels"]["app.kubernetes.io/component"]: o for o in self if o["kind"] == kind}

    def named(self, kind, name):
        (found,) = (o for o in self if (o["kind"], o["metadata"]["name"]) == (kind, name))
        return found

    def pods(self):
        return {name: o["spec"]["template"] for name, o in (self.of("StatefulSet") | self.of("Deployment")).items()}


class Kubernetes:
    """Its programs see only the configuration in `folder`, so they never reach a developer's own cluster."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        self.port, self.token = free_port(), secrets.token_hex(16)
        server = {"server": f"https://{HOST}:{self.port}", "insecure-skip-tls-verify": True}
        configuration = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **configuration}))

    def run(self, *command, input="", check=True):
        done = subprocess.run(command, input=input, env=self.env, capture_output=True, text=True, timeout=90)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def helm(self, *arguments, values, check=True):
        return self.run("helm", *arguments, CHART, "--values", "-", input=json.dumps(values), check=check)

    def render(self, values, namespace="mesh", release="taskyard"):
        text = self.helm("template", "-n", namespace, release, values=values).stdout
        return Objects(filter(None, yaml.safe_load_all(text)))

    def install(self, namespace, values):
        """Install or upgrade, and give what the server then holds."""
        self.helm("upgrade", "--install", "-n", namespace, "taskyard", values=values)
        kinds = "secrets,configmaps,services,deployments,statefulsets,persistentvolumeclaims,scaledobjects"
        return Objects(json.loads(self.run("kubectl", "get", kinds, "-n", namespace, "-o", "json").stdout)["items"])

    def apply(self, objects, *options, check=True):
        strict = ("--validate=strict", "--warnings-as-errors")
        return self.run("kubectl", "apply", *strict, *options, "-f", "-", input=yaml.dump_all(objects), check=check)

    def namespace(self):
        """A new one, which admits only restricted pods."""
        name = f"mesh-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        self.apply([space, account])
        return name

    @contextlib.contextmanager
    def serving(self):
        folder, group = self.folder, ProcessGroup()
        store, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
        (folder / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        (folder / "accounts.key").write_bytes(_signing_key())
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        api = {
            "etcd-servers": store,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens",
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-issuer": f"https://{HOST}:{self.port}",
            "service-account-key-file": folder / "accounts.key",
            "service-account-signing-key-file": folder / "accounts.key",
        }
        started = []

        def ready():
            assert all(process.poll() is None for process in started), (folder / "log").read_text()[-3000:]
            return self.run("kubectl", "get", "--raw", "/readyz", check=False).returncode == 0

        try:
            with (folder / "log").open("wb") as log:
                for program, options in (("etcd", etcd), ("kube-apiserver", api)):
                    started.append(group.start([program, *(f"--{k}={v}" for k, v in options.items())], self.env, log))
            eventually_sync(ready, 100)
            self.apply([_definition(*key, spec) for key, spec in _CUSTOM.items()])
            self.run("kubectl", "wait", "--for=condition=Established", "crd", "--all", "--timeout=60s")
            yield self
        finally:
            group.kill()
            for process in started:
                process.wait()


def _signing_key():
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _definition(group, version, kind, spec):
    plural = f"{kind.lower()}s"
    served = {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": _object(spec=spec)}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }
