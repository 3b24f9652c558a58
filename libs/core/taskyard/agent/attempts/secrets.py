"""The secrets of one attempt, and keeping them out of its errors, logs and spans."""

import logging
import traceback
from typing import Any

from taskyard.agent.tools.tool import MESSAGE_WITHHELD
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Attempt
from taskyard.telemetry import logs, tracing
from taskyard.telemetry.masking import conceal, scrub, scrub_pieces, secrets_in, without_words

log = logging.getLogger(__name__)


class Secrets:
    def __init__(self, attempt: Attempt) -> None:
        self.values = set(attempt.secrets)
        self.fields = set(attempt.secret_fields)
        """The names of the input and output fields whose values are secret."""
        self.present = False
        """Whether the step holds a secret. It is known once `find_in` has seen the input."""

    def find_in(self, input: Any) -> None:
        """Take in the values of the input's secret fields, and keep all that are known out of the log."""
        self.values.update(secrets_in(input, self.fields))
        self.present = bool(self.values or self.fields)
        if self.present:
            logs.hide(self.values)

    def mask(self, value: Any) -> Any:
        return conceal(value, self.fields, self.values)

    def mask_text(self, text: str) -> str:
        return scrub(scrub_pieces(text, self.values), logs.provider_keys()).encode(errors="replace").decode()

    def describe(self, error: BaseException) -> str:
        """An exception's type and message. It may quote a secret in any form, so with one, only its type."""
        if self.present:
            return f"{type(error).__name__}. {MESSAGE_WITHHELD}"
        return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__

    def log_failure(self, tool: str, error: BaseException) -> None:
        """Log a traceback as masked text. Under `Agent.serving` the program's own handlers get it, and mask nothing."""
        if log.isEnabledFor(logging.ERROR):
            record = log.makeRecord(log.name, logging.ERROR, __file__, 0, "%s failed.", (tool,), None)
            record.exc_text = self.mask_text(logs.traceback_of(error))
            log.handle(record)

    def record_failure(self, span: tracing.Span, error: BaseException) -> None:
        """Put an exception's stack trace on a tool's span, masked. That of a timeout shows where the tool waited."""
        if tracing.exporter.get() is None:
            return
        if self.present or isinstance(error, TaskyardError):
            # A tool that words its own error may do so to keep back what the cause says.
            text = "\n\nThis led to:\n\n".join(map(without_words, reversed(_chain(error))))
        else:
            text = "".join(traceback.format_exception(error))
        span.raised = tracing.raised(error, self.mask_text(text))

    def record(self, span: tracing.Span, name: str, value: Any) -> None:
        """Put a tool's arguments or result on its span, masked."""
        shown = encode(conceal(value, self.fields, {*self.values, *secrets_in(value, self.fields)}))
        span.attributes |= tracing.genai_attributes("execute_tool", {f"tool.call.{name}": tracing.excerpt(shown)})


def _chain(error: BaseException) -> list[BaseException]:
    """An exception, and then each one's cause."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    return chain
