"""A user's installation, of a release or of today's code, driven through the `taskyard` command alone."""

import json
from pathlib import Path

from tests.mesh import Mesh, eventually_sync, ready_url
from tests.ports import free_port

CALLER = "alice"
OPERATOR = "local"
_BANK = Path(__file__).parent / "bank.py"
_UNUSED = ("finance-agent", "websearch-agent", "utility-agent")
_PATIENCE = 90


class Installation(Mesh):
    """With no `release`, it runs today's code on today's nats-server."""

    def __init__(self, folder, data, *, secure, release=None):
        self.bank = folder / "bank"
        self.bank.mkdir(parents=True, exist_ok=True)
        settings = {
            "BANK": str(self.bank),
            "DEMO_MODE": None,
            "TASKYARD_DATA": str(data),
            "TASKYARD_EMBEDDINGS": "off",
            "TASKYARD_LEASE_SECONDS": "4",
            "TASKYARD_CLAIM_SECONDS": "8",
            "TASKYARD_DRAIN_SECONDS": "2",
            "TASKYARD_COOL_SECONDS": "0",
            **({"NATS_CREDS": str(data / "credentials")} if secure else {}),
            **({"TASKYARD_NATS_SERVER": str(release.nats_server)} if release else {}),
        }
        super().__init__(folder, settings, nats=False)
        self.data = data
        self.secure = secure
        self.release = release

    def _command(self, arguments):
        words = list(map(str, arguments))
        return [str(self.release.command), *words] if self.release else super()._command(words)

    def up(self, *options):
        unused = [word for name in _UNUSED for word in ("--scale", f"{name}=0")]
        up = self.start_command("up", "--port", "0", *unused, *(["--secure"] if self.secure else []), *options)
        self.url = self.env["NATS_URL"] = ready_url(up)
        self.up_process = up
        return up

    def up_in_full(self):
        port = free_port()
        self.gateway_url = f"http://127.0.0.1:{port}"
        return self.up("--http-port", port, "--scale", "knowledge-agent=1")

    def serve_bank(self):
        agent = self.start_command("serve", _BANK)
        agent.wait_for_log("serving bank")
        return agent

    def do(self, *arguments, input=None):
        """The output of a command that must succeed."""
        done = self.command(*arguments, input=input)
        assert done.returncode == 0, f"taskyard {arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def ask(self, *arguments, caller=CALLER, input=None):
        """A command's JSON, whatever its exit code."""
        done = self.command(*arguments, "--json", "--caller", caller, input=input)
        assert done.stdout, f"taskyard {arguments} printed nothing:\n{done.stderr}"
        return json.loads(done.stdout)

    def run(self, task):
        return self.ask("run", "-", input=json.dumps(task))

    def start(self, task):
        """Send a task, and do not wait for it."""
        return self.start_command("run", json.dumps(task), "--caller", CALLER)

    def until(self, task_id, wanted):
        """The task's Result, once `wanted` holds for it."""
        seen = {}

        def look():
            seen.update(result := self.ask("status", task_id))
            return "status" in result and wanted(result) and result

        try:
            return eventually_sync(look, _PATIENCE)
        except AssertionError:
            raise AssertionError(f"Task {task_id} stays at {seen}") from None

    def final(self, task_id):
        return self.until(task_id, lambda result: result["status"] not in ("running", "waiting"))

    def approve(self, task_id, step):
        self.do("approve", task_id, step, "--owner", CALLER, "--caller", OPERATOR)

    def audit(self, *filters):
        return [json.loads(line) for line in self.do("audit", "export", "--data", self.data, *filters).split("\n")[:-1]]

    def ledger(self, mark, what="effect"):
        """The idempotency key for each time that the bank did this."""
        path = self.bank / "ledger.jsonl"
        lines = map(json.loads, path.read_text().split("\n")[:-1]) if path.exists() else ()
        return [line["key"] for line in lines if (line["what"], line["mark"]) == (what, mark)]
