"""What Microsoft Foundry asks of a hosted agent, which includes OpenAI's Responses API.

Its routes are:

- `POST /responses`, which runs a task. `input` is text, or the user's messages with `input_text`. `tool_choice` other
  than `auto`, `instructions`, `prompt`, `text.format`, `max_output_tokens` and `max_tool_calls` are refused.
- `GET /responses/{id}`, which takes `stream`, and for a background response `starting_after`. A response cannot be
  deleted, and does not list its input items.
- `POST /responses/{id}/cancel`. Closing a stream cancels nothing.
- `POST /invocations`, `GET /invocations/{id}` and `POST /invocations/{id}/cancel`.

A model's answer streams as it is written only on the request that created it, unless that is in the background. Any
other comes as one delta. If a replica stops, its streams end with an `error` event and its waiting requests get a 503.
The task goes on, so retrieve it.

A response ends with its task's open function calls, or with one of them if `parallel_tool_calls` is false. A call's id
names its task, so its output needs no `previous_response_id`. An id that is given with such outputs is recorded as a
dry run, which `GET /job` lists.

`agent_session_id` comes back in the header `x-agent-session-id` too, and defaults to the variable
`FOUNDRY_AGENT_SESSION_ID`. The `openai` client marks a repeated request with `x-stainless-retry-count`.
"""
