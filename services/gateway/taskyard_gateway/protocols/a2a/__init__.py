"""The Agent2Agent protocol (A2A), versions 1.0 and 0.3.

`POST /` takes JSON-RPC. There is no HTTP+JSON binding and no extended card. With the header `A2A-Version: 1.0` the
methods have the first of these names, and in 0.3 the second:

- `SendMessage`, `message/send`: waits until the task ends, needs input or pauses for long, unless it has
  `returnImmediately` (in 0.3, `blocking: false`).
- `SendStreamingMessage`, `message/stream`: streams the Task, each step's result, the answer and the last status.
- `GetTask`, `tasks/get`: gives the Task so far. Another caller's task is not found.
- `CancelTask`, `tasks/cancel`: stops the task, or withdraws its question. It waits up to 12 s for undos, and the Task
  stays open if they take longer.
- `SubscribeToTask`, `tasks/resubscribe`: streams the results so far, and then what follows. For a task that has ended,
  1.0 gives an error and 0.3 gives the Task.
- `ListTasks`, in 1.0 only: filters by `contextId`, `status` and `statusTimestampAfter`, and gives artifacts only with
  `includeArtifacts`.

The card is at `/.well-known/agent-card.json` and `/.well-known/agent.json`. It lists the capabilities that text can
reach and the skills with `advertise`, each with three examples, whether or not a caller has their scopes.

Clients from before 0.3 have `POST /a2a/tasks/send`, `GET /a2a/tasks/{id}` and `/a2a/tasks/{id}/resubscribe`.

A data part holds numbers as doubles, so 7 comes back as 7.0. A result with a whole number above 2^53, or one that is
nested over 20 deep, therefore comes as JSON in a text part. `messages` and `answering` say how a reply is read, and
`views` lists the artifacts.
"""
