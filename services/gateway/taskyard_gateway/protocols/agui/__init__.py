"""The Agent-User Interaction protocol (AG-UI), for chat front ends.

`POST /agui` runs the last user message. Earlier messages, `state`, `context` and `forwardedProps` do not reach the
task.

- A step gives STEP_STARTED and STEP_FINISHED, with its id as `stepName`. An attempt gives TOOL_CALL_START, _ARGS, _END
  and _RESULT. One that was cut short has the error `skipped` if it was never made, and else `outcome_unknown`.
- A run ends with RUN_FINISHED, whose `result` is the Result, or with RUN_ERROR if the task is partial, failed or
  rejected. A run with `resume` always ends with RUN_FINISHED, since nothing else clears a client's interrupts.
- An approval is an interrupt with the tool, scope, risk and input in `metadata`. It has a `toolCallId`, unless the tool
  is the client's own, or the step is the model's own or a sub-task's.
- A question is an interrupt with the reason `input_required`, and its schema in `responseSchema`. An answer that misses
  the schema gets a 400. One for a question that has another answer, or has timed out, gets a 409.
- The `tools` of a task's first run are the client's own. Their open calls come before any interrupt, in
  `pendingToolCallIds`. A tool message's `content` is read as JSON if it is an object or a list, and otherwise stays
  text. With `error` the step fails, and after the call's timeout the message changes nothing.
"""
