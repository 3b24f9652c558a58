"""The Model Context Protocol (MCP), over HTTP and over standard input and output.

HTTP is at `POST /mcp`. It has no sessions, so any replica serves any request. The tools are:

- `ask(text, thread_id?)`, whose text is never read as JSON.
- `get-task(task_id, wait?)`, which waits up to 300 seconds for the end or a question.
- `answer-question(task_id, question, answer)`, which then follows the task as the first call did.
- Each capability that the caller may use, unless it `requires` an earlier step. One that is named like the three above
  gets `_` added.

One call asks its user up to 8 times, with up to 8 questions each time. A form leaves out the rules that MCP lacks, such
as `pattern`, and an answer that breaks one is asked for again. `server` has the tools' hints.
"""
