"""What Orka asks of an agent runtime.

Its routes are:

- `GET /v1/health` and `/v1/capabilities`, which need no login.
- `POST /v1/turns`. The `turnID` has up to 1,024 characters and no `/`, and its task's id holds a hash if it has over
  100. `runtimeSessionID` is the thread, and `correlationID` the correlation id.
- `GET /v1/turns/{turnID}/events`, which gives the frames as SSE. `afterSeq` resumes on any replica.
- `POST /v1/turns/{turnID}/cancel`, and `/continue` with `toolResults`. The body's three ids must be the turn's. The
  same result again does nothing, and another gets a 409. Results before a refused one still hold.
- `GET /v1/turns/{turnID}/output`, which is always a 404, since the last frame holds the whole result.

The frames are TurnStarted, ToolCallRequested, ToolResultReceived, ApprovalRequested, RuntimeLog and RuntimeOutput, and
last TurnCompleted, TurnFailed or TurnCancelled. In brokered mode the task has the label `orka-mode`, and a call of the
catalog's tools is a RuntimeLog, since Orka would try to run a ToolCallRequested.
"""
