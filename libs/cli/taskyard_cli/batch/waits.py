"""Says what a batch's tasks wait for."""

from collections.abc import Callable

from taskyard import Result
from taskyard_cli.batch.jobs import Job
from taskyard_cli.client.pauses import time_to_first_end
from taskyard_cli.display.waits import MOST_SHOWN, Address, describe_approval, describe_pause, is_brief


class WaitNotices:
    """Gives each of the first few waits once, with its line and its command."""

    def __init__(self, address: Address, say: Callable[[str], None], patience: float) -> None:
        self._address = address
        self._say = say
        self._patience = patience
        self._has_advised = False
        self._said: set[tuple[str, str]] = set()

    def add(self, job: Job, result: Result) -> None:
        pauses = [pause for pause in result.pauses if not is_brief(pause)]
        if result.approvals:
            self._once(job, result.approvals[0].step, describe_approval(result.approvals[0], self._address))
        elif pauses:
            self._once(job, pauses[0].step, describe_pause(pauses[0], result.task_id, self._address))
        is_awaited = pauses and result.status == "running" and time_to_first_end(result.pauses) < self._patience
        if is_awaited and not self._has_advised:
            self._has_advised = True
            self._say("The batch waits for such tasks. Ctrl-C cancels nothing, and the same command resumes.")

    def _once(self, job: Job, step: str, notice: str) -> None:
        if (job.task_id, step) in self._said or len(self._said) > MOST_SHOWN:
            return
        self._said.add((job.task_id, step))
        is_shown = len(self._said) <= MOST_SHOWN
        self._say(f"Line {job.line}: {notice}" if is_shown else "More tasks wait. `taskyard status ID` says for what.")
