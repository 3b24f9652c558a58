"""knowledge-agent: each caller's notes, and an operator's documents and tables."""

import asyncio
import logging
import math
import re
import threading
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from taskyard import Agent, Context, Erasure, TaskyardError, ToolError
from taskyard.providers import EnvironmentSettings
from taskyard_knowledge import examples, memory, views
from taskyard_knowledge.documents.library import Documents
from taskyard_knowledge.embedder import Embedder
from taskyard_knowledge.folder import report
from taskyard_knowledge.memory import MAX_NOTE_CHARS
from taskyard_knowledge.search import Index
from taskyard_knowledge.tables.query import Aggregate, Filter, Query, Sort
from taskyard_knowledge.tables.sources import Tables

log = logging.getLogger(__name__)

Output = dict[str, Any]
Limit = Annotated[int, Field(ge=1, le=50)]
_FEW = Field(max_length=20)
_TABLES_SHOWN = 10
_READING_SECONDS = 30
"""How long a search waits for new documents to be read."""
_MEMORY_TOOLS = ("remember", "recall", "memory-list", "forget")
_LEFT = {
    "unfinished": "Tasks that held the note, and are erased only once they have ended",
    "unsure": "Tasks that used notes and did not complete, which are not erased and may have this one's words",
    "thread": "Other tasks of a thread that held the note, which are not erased and may quote it",
}
_UNPRINTABLE = re.compile("[\\s\x00-\x1f\ud800-\udfff]+")


class KnowledgeSettings(EnvironmentSettings):
    knowledge: str = ""
    """The folder of documents and tables."""


def build() -> Agent:
    embedder, folder = Embedder(), _folder()
    documents = Documents(folder, embedder) if folder else None

    async def lifespan() -> AsyncIterator[Embedder]:
        stopping = threading.Event()
        reading = asyncio.create_task(asyncio.to_thread(_read_ahead, documents, embedder, stopping))
        try:
            yield embedder
        finally:
            stopping.set()
            await reading

    agent = Agent("knowledge-agent", lifespan=lifespan)
    tool = partial(agent.tool, risk="low", idempotent=True, timeout=60)
    tool(scope="memory:write", examples=examples.REMEMBER, view=views.REMEMBERED)(remember)
    tool(scope="memory:read", examples=examples.RECALL, view=views.NOTES)(recall)
    tool(scope="memory:read", examples=examples.LIST, view=views.NOTES)(memory_list)
    # Neither the router nor a model may choose it, so no misread sentence erases anything.
    tool(scope="memory:write", risk="medium", text="never", view=views.FORGOTTEN)(forget)
    if folder and documents:
        tables = Tables(folder)
        tool(scope="docs:read", examples=examples.DOCUMENTS, view=views.PASSAGES)(_doc_search(documents))
        tool(scope="tables:read", text="model", view=views.FIELDS)(_table_fields(tables))
        tool(scope="tables:read", text="model", requires=["table-fields"], view=views.ROWS)(_table_query(tables))
    return agent


async def remember(note: Annotated[str, Field(max_length=MAX_NOTE_CHARS)], ctx: Context) -> Output:
    """Remember or memorize. It keeps one fact for this caller's later tasks. Use it only when asked to."""
    # "Remember that the…" leaves its "that" here.
    text = _UNPRINTABLE.sub(" ", note).strip().removeprefix("that ")
    if not any(map(str.isalnum, text)):
        raise ToolError("invalid_input", "The note is empty.")
    if text.casefold().startswith("forget "):
        raise ToolError(
            "invalid_input", "Nothing was stored or erased. To erase a note, send a forget step with its id."
        )
    stored = await memory.add(ctx.caller, text)
    return {"id": stored.id, "text": stored.text}


async def recall(query: str, ctx: Context, limit: Limit = 5) -> Output:
    """What I told you. It finds what this caller asked to have remembered, the best match first."""
    notes = await memory.notes(ctx.caller)
    texts, embedder = [note.text for note in notes], ctx.state
    found = await asyncio.to_thread(lambda: Index(texts, embedder).search(query, limit))
    return _output(notes=[notes[i] for i in found.positions], count=len(found.positions), notice=found.notice)


async def memory_list(ctx: Context) -> Output:
    """List all my notes and memories. They are what this caller asked to have remembered, the newest first."""
    notes = await memory.notes(ctx.caller)
    return {"notes": notes, "count": len(notes)}


async def forget(ctx: Context, id: str | None = None, everything: bool = False) -> Output:
    """Erase one of this caller's notes by its id, or all of them, and the tasks that held them."""
    if (id is None) != everything:
        raise ToolError("invalid_input", "Give either the `id` of a note, or `everything: true`.")
    note = id and id.strip().lower()
    count = await memory.erase(ctx.caller, note)
    # Also if the note was gone already: an earlier try may have stopped here.
    if note is None or memory.ID.fullmatch(note):
        _warn_of_what_stays(ctx, await ctx.erase_tasks(_MEMORY_TOOLS, holding=note))
    return {"erased": count}


def _warn_of_what_stays(ctx: Context, erasure: Erasure) -> None:
    if erasure.status == "pending":
        ctx.warn(f"The tasks that held the note are not erased yet, and will be. {erasure.reason}")
    for why, fate in _LEFT.items():
        if ids := [task.task_id for task in erasure.left if task.why == why]:
            ctx.warn(f"{fate} ({len(ids)}): {', '.join(ids)}")


def _doc_search(documents: Documents) -> Any:
    def doc_search(query: str, limit: Limit = 5) -> Output:
        """Search our internal documents. It gives passages of the operator's files, by meaning, word or code."""
        library = documents.current(_READING_SECONDS)
        found = library.search_index.search(query, limit)
        passages = [
            _output(
                file=name,
                place=", ".join(filter(None, [name, each.place])),
                line=each.line,
                page=each.page,
                heading=each.heading,
                text=each.text,
            )
            for name, each in (library.passages[position] for position in found.positions)
        ]
        notices = [found.notice, *library.notices([each["file"] for each in passages])]
        notice = " ".join(filter(None, notices)) or None
        return _output(passages=passages, count=len(passages), notice=notice, skipped=report(library.skipped))

    return doc_search


def _table_fields(tables: Tables) -> Any:
    def table_fields(query: Annotated[str, Field(description="A table's name, what is sought, or empty.")]) -> Output:
        """List the operator's tables, with the names, types and values of their fields, for table-query."""
        summaries, skipped = tables.summaries()
        names = list(summaries)
        texts = [" ".join([name, *(f"{f['field']} {f['values']}" for f in summaries[name].fields)]) for name in names]
        nearest = [names[position] for position in Index(texts, None).search(query, _TABLES_SHOWN).positions]
        names = [query] if query in summaries else list(dict.fromkeys([*nearest, *names]))
        shown, others = names[:_TABLES_SHOWN], names[_TABLES_SHOWN:]
        return _output(
            tables=[{"table": name, "rows": summaries[name].rows} for name in shown],
            fields=[{"table": name, **field} for name in shown for field in summaries[name].fields],
            count=len(summaries),
            others=", ".join(others[:200]) or None,
            notice=" ".join(f"{name}: {each}" for name in shown for each in summaries[name].notices) or None,
            skipped=report(skipped),
        )

    return table_fields


def _table_query(tables: Tables) -> Any:
    def table_query(
        table: str,
        select: Annotated[tuple[str, ...], Field(max_length=200)] = (),
        where: Annotated[tuple[Filter, ...], _FEW] = (),
        group_by: Annotated[tuple[str, ...], _FEW] = (),
        aggregate: Annotated[tuple[Aggregate, ...], _FEW] = (),
        sort: Annotated[tuple[Sort, ...], _FEW] = (),
        limit: Annotated[int, Field(ge=1, le=1_000)] = 50,
    ) -> Output:
        """Filter, group, count, sum, average and sort the rows of one of the operator's tables.

        Use the names that table-fields gave. All of `where` must hold. A date may be matched by its year or month.
        """
        opened = tables.open(table)
        answer = Query(opened).run(select, where, group_by, aggregate, sort, limit)
        cut = [f"These are the first {limit:,} of {answer.total:,} rows."] if answer.total > limit else []
        return _output(
            table=opened.name,
            matched=answer.matched,
            total=answer.total,
            notice=" ".join([*cut, *answer.notices]) or None,
            rows=answer.rows,
        )

    return table_query


def _folder() -> Path | None:
    if not (named := KnowledgeSettings.load().knowledge):
        return None
    if not (folder := Path(named).expanduser().absolute()).is_dir():
        raise TaskyardError("invalid_input", f"TASKYARD_KNOWLEDGE is {named!r}, which is not a folder.")
    return folder


def _read_ahead(documents: Documents | None, embedder: Embedder, stopping: threading.Event) -> None:
    """Read and embed the documents in the background, so that the first search does not wait for the whole folder."""
    try:
        if reason := embedder.why_missing():
            log.warning("Searches use keywords alone, since %s.", reason)
        if documents:
            library = documents.current(math.inf, stopping)
            for name, why in library.skipped.items():
                log.warning("%s is skipped. %s", name, why)
            for name, content in library.contents.items():
                for gap in content.gaps:
                    log.warning("%s: %s", name, gap)
            for text in library.search_index.texts:
                if not stopping.is_set():
                    embedder.vector(text)
    except TaskyardError as error:
        log.warning("%s", error.message)


def _output(**fields: Any) -> Output:
    return {name: value for name, value in fields.items() if value is not None}
