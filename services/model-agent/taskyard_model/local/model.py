"""One call of the local model, with its span, its charge and its time limit."""

import asyncio
import contextlib
import json
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import msgspec
import psutil

from taskyard import Context, ToolError
from taskyard.providers import Filling, Meter, Prompt, Rate, span
from taskyard_embeddings.local_model import Source
from taskyard_model.local.config import MAX_TOKENS
from taskyard_model.local.filling import MAX_REPLY, Filler
from taskyard_model.local.loading import load
from taskyard_model.settings import ModelSettings

_MOST_THREADS = 4
"""By default. Beyond these, a model this small gains little, and the mesh's other services need the cores."""
_TEMPLATE_TOKENS = 150


class LocalModel:
    meter = Meter(rates=[Rate(0, 0)], fixed_tokens=_TEMPLATE_TOKENS, max_reply=MAX_REPLY)

    def __init__(self, source: Source, settings: ModelSettings) -> None:
        self._source, self._settings = source, settings
        self._filler: Filler
        self._worker: ThreadPoolExecutor

    @contextlib.asynccontextmanager
    async def loaded(self) -> AsyncIterator[None]:
        threads = self._settings.model_threads or min(_cores(), _MOST_THREADS)
        with ThreadPoolExecutor(1, "local-model") as self._worker:
            self._filler = await asyncio.wrap_future(self._worker.submit(load, self._source, threads))
            yield

    async def fill(self, prompt: Prompt, ctx: Context) -> Filling:
        """Calls take turns, and the wait counts towards the time limit."""
        details: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "local",
            "gen_ai.request.model": self._source.name,
        }
        budget = ctx.reserved.tokens if ctx.reserved else MAX_TOKENS
        today, stop = datetime.now(UTC).astimezone().date(), threading.Event()
        ctx.charge()  # Only a call that gives a reply is charged.
        with span(f"chat {self._source}", details) as attributes:
            try:
                async with asyncio.timeout(self._settings.seconds):
                    call = self._worker.submit(self._filler.fill, prompt.request, prompt.tools, today, budget, stop)
                    reply = await asyncio.wrap_future(call)
            except TimeoutError:
                waited = f"did not finish in {self._settings.seconds:g} s (TASKYARD_MODEL_WAIT_SECONDS)"
                raise ToolError("timeout", f"The local model {waited}.") from None
            finally:
                stop.set()
            ctx.charge(tokens=reply.prompt_tokens + len(reply.tokens))
            attributes["gen_ai.usage.input_tokens"] = reply.prompt_tokens
            attributes["gen_ai.usage.output_tokens"] = len(reply.tokens)
            attributes["gen_ai.usage.cost"] = 0.0
            if self._settings.trace_content:
                attributes["gen_ai.input.messages"] = _traced("user", prompt.request)
                attributes["gen_ai.output.messages"] = _traced("assistant", msgspec.json.encode(reply.filling).decode())
        return reply.filling


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _MOST_THREADS
    return min(usable, psutil.cpu_count(logical=False) or usable)


def _traced(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
