"""Runs the chart's pods as local processes. Each gets a folder for a root, and loopback ports for its addresses."""

import base64
import collections
import json
import re
import shutil
import urllib.request
from urllib.parse import urlsplit

from taskyard.security.keys import write_whole
from taskyard_cli.local.process_group import taskyard_command
from taskyard_cli.local.server.nats_server import HOST
from tests.mesh import eventually_sync, nats_server
from tests.ports import free_port

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def mounted(objects, pod):
    """The files that a pod gets from Secrets and ConfigMaps, by path."""

    def files(kind, name, items, optional):
        data = objects.named(kind, name)["data"]
        data = {key: base64.b64decode(text).decode() if kind == "Secret" else text for key, text in data.items()}
        if not items:
            return data
        return {item["path"]: data[item["key"]] for item in items if item["key"] in data or not optional}

    found = {}
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in pod["spec"]["containers"][0]["volumeMounts"]:
        volume, content = volumes.get(mount["name"], {}), {}
        for source in volume.get("projected", {}).get("sources", [volume]):
            for field, kind in (("secret", "Secret"), ("configMap", "ConfigMap")):
                if named := source.get(field):
                    name = named.get("secretName") or named["name"]
                    content |= files(kind, name, named.get("items"), named.get("optional"))
        if "subPath" in mount:
            found[mount["mountPath"]] = content[mount["subPath"]]
        else:
            found |= {f"{mount['mountPath']}/{path}": text for path, text in content.items()}
    return found


class Kubelet:
    def __init__(self, mesh):
        self.mesh = mesh
        self.objects = None
        self.running = {}
        self._ports = collections.defaultdict(free_port)

    def address(self, pod, port):
        return f"{HOST}:{self._ports[pod, int(port)]}"

    def nodes(self):
        nats = self.objects.of("StatefulSet")["nats"]
        return [f"{nats['metadata']['name']}-{number}" for number in range(nats["spec"]["replicas"])]

    def get(self, pod, port, path):
        """The body, or None if the pod does not answer with success."""
        try:
            with _OPENER.open(f"http://{self.address(pod, port)}{path}", timeout=5) as answer:
                return answer.read() or b" "
        except OSError:
            return None

    def apply(self, objects):
        """Bring files up to date, and replace each pod whose template has changed. Gives their names."""
        first, self.objects = not self.running, objects
        pods = objects.pods()
        pods = dict.fromkeys(reversed(self.nodes()), pods.pop("nats")) | pods
        for name, pod in pods.items():
            self._attach(name, pod)
            for path, text in mounted(objects, pod).items():
                local = self._local(name, text) if path.endswith("nats.conf") else text
                write_whole(self.root(name) / path[1:], local.encode())
        changed = [n for n, pod in pods.items() if n != "admin" and self.running.get(n, (None,))[0] != pod]
        for name in changed:
            self.stop(name)
            self.start(name, pods[name])
            if not first and name in self.nodes():
                self.wait_ready(name)
        for name in changed:
            self.wait_ready(name)
        return changed

    def lose_everything(self):
        for _, process in self.running.values():
            process.kill()
        self.running = {}
        for folder in ("pods", "claims"):
            shutil.rmtree(self.mesh.folder / folder)

    def _attach(self, name, pod):
        """Pods that name the same claim share their /data."""
        (volume,) = [v for v in pod["spec"]["volumes"] if v["name"] == "data"] or [{}]
        if "persistentVolumeClaim" in volume and not self.root(name).exists():
            claim = self.mesh.folder / "claims" / volume["persistentVolumeClaim"]["claimName"]
            for folder in (claim, self.root(name)):
                folder.mkdir(parents=True, exist_ok=True)
            (self.root(name) / "data").symlink_to(claim)

    def root(self, name):
        return self.mesh.folder / "pods" / name

    def environment(self, name, pod):
        given = {}
        for entry in pod["spec"]["containers"][0]["env"]:
            source = entry.get("valueFrom", {})
            if key := source.get("secretKeyRef"):
                value = base64.b64decode(self.objects.named("Secret", key["name"])["data"][key["key"]]).decode()
            elif source:
                value = {"metadata.name": name}[source["fieldRef"]["fieldPath"]]
            else:
                value = re.sub(r"\$\((\w+)\)", lambda found: given[found[1]], entry["value"])
            given[entry["name"]] = value
        image = {"TASKYARD_DATA": "/data", "TASKYARD_LOG_FORMAT": "json"}
        return {variable: self._local(name, value) for variable, value in (image | given).items()}

    def start(self, name, pod):
        container = pod["spec"]["containers"][0]
        words = [self._local(name, word) for word in container.get("command") or container["args"]]
        command = [str(nats_server().path), *words[1:]] if words[0] == "nats-server" else taskyard_command(*words)
        self.running[name] = pod, self.mesh._start(name, command, self.environment(name, pod), bool)

    def stop(self, name):
        if name in self.running:
            pod, process = self.running.pop(name)
            process.terminate(pod["spec"]["terminationGracePeriodSeconds"])

    def wait_ready(self, name):
        pod, process = self.running[name]
        container = pod["spec"]["containers"][0]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]

        def ready():
            assert process.alive, process.log()
            return all(self.get(name, ports[probe["port"]], probe["path"]) for probe in probes)

        eventually_sync(ready, 90)

    def url(self, service):
        """Where a Service leads."""
        spec = self.objects.of("Service")[service]["spec"]
        pods = self.objects.pods().items()
        ((name, pod),) = ((n, pod) for n, pod in pods if spec["selector"].items() <= pod["metadata"]["labels"].items())
        ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
        return f"http://{self.address(name, ports[spec['ports'][0]['targetPort']])}"

    def admin(self, *arguments):
        """Like `kubectl exec` in the admin pod."""
        return self.mesh.command(*arguments, env=self.environment("admin", self.objects.pods()["admin"]))

    def backlog(self, trigger):
        """As KEDA reads it: from the node that leads the consumer, which it finds among the routes. Else None."""
        host, port = trigger["natsServerMonitoringEndpoint"].split(":")
        nats = self.objects.of("StatefulSet")["nats"]
        assert host == f"{nats['spec']['serviceName']}.{nats['metadata']['namespace']}.svc"
        server = json.loads(self.get(self.nodes()[0], port, "/varz"))
        assert not server.get("connect_urls")
        for route in server["cluster"]["urls"]:
            (node,) = (node for node in self.nodes() if self.address(node, 6222) == route)
            report = json.loads(self.get(node, port, f"/jsz?acc={trigger['account']}&consumers=true&config=true"))
            accounts = (a for a in report.get("account_details", ()) if a["name"] == trigger["account"])
            streams = (s for a in accounts for s in a.get("stream_detail", ()) if s["name"] == trigger["stream"])
            for consumer in (c for stream in streams for c in stream.get("consumer_detail", ())):
                if consumer["name"] == trigger["consumer"] and consumer["cluster"].get("leader") == node:
                    return consumer["num_pending"] + consumer["num_ack_pending"]
        return None

    def whole_backlog(self, trigger):
        """As KEDA's metrics-api scaler reads it, from the first pod behind the Service."""
        url = urlsplit(trigger["url"])
        service = self.objects.of("Service")["planner"]
        (port,) = service["spec"]["ports"]
        assert url.netloc == f"{service['metadata']['name']}.{service['metadata']['namespace']}.svc:{port['port']}"
        pods, selector = self.objects.pods().items(), service["spec"]["selector"].items()
        name, pod = next((name, pod) for name, pod in pods if selector <= pod["metadata"]["labels"].items())
        ports = {each["name"]: each["containerPort"] for each in pod["spec"]["containers"][0]["ports"]}
        return json.loads(self.get(name, ports[port["targetPort"]], url.path))[trigger["valueLocation"]]

    def _local(self, name, text):
        nats = self.objects.of("StatefulSet")["nats"]
        domain = f"{nats['metadata']['namespace']}.svc"
        for scheme in ("nats", "tls"):
            every_node = ",".join(f"{scheme}://{self.address(node, 4222)}" for node in self.nodes())
            text = text.replace(f"{scheme}://{nats['metadata']['name']}.{domain}:4222", every_node)
        for node in self.nodes():
            text = text.replace(f"{node}.{nats['spec']['serviceName']}.{domain}:6222", self.address(node, 6222))
        for service, found in self.objects.of("Service").items():
            if text == f"http://{found['metadata']['name']}.{domain}:{found['spec']['ports'][0]['port']}":
                return self.url(service)
        assert ".svc" not in text, f"Nothing in the chart answers at the address in {text}"
        text = re.sub(r"0\.0\.0\.0:(\d+)", lambda found: self.address(name, found[1]), text)
        return re.sub(r'(^|")(?=/(data|etc)\b)', lambda found: f"{found[1]}{self.root(name)}", text)
