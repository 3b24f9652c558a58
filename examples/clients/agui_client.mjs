// Chat over AG-UI. Each argument is one turn of the thread:
//   npm install @ag-ui/client
//   node agui_client.mjs http://127.0.0.1:8080 "Analyst ratings for AAPL" "And MSFT?"
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [url, ...turns] = process.argv.slice(2);
const headers = process.env.API_KEY ? { Authorization: `Bearer ${process.env.API_KEY}` } : {};
const agent = new HttpAgent({ url: `${url}/agui`, headers });
const terminal = createInterface({ input: process.stdin });
const lines = terminal[Symbol.asyncIterator]();

function fail({ code, message }) {
  console.error(`${code}: ${message}`);
  process.exitCode = 1;
}

agent.subscribe({
  onToolCallEndEvent: ({ toolCallName, toolCallArgs }) => console.log(`> ${toolCallName}`, toolCallArgs),
  onTextMessageContentEvent: ({ event }) => void process.stdout.write(event.delta),
  onTextMessageEndEvent: () => console.log(),
  onRunErrorEvent: ({ event }) => fail(event),
  onRunFinishedEvent: ({ result }) => void (["partial", "failed"].includes(result?.status) && fail(result.error)),
});

for (const content of turns) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  await agent.runAgent();
  while (agent.pendingInterrupts.length && !process.exitCode) {
    const resume = [];
    for (const { id, reason, message, responseSchema } of agent.pendingInterrupts) {
      const isQuestion = reason === "input_required";
      const isText = (responseSchema?.type ?? "string") === "string";
      console.log(isQuestion ? `${message}${isText ? "" : " [JSON]"}` : `${message} [yes/no]`);
      const typed = (await lines.next()).value?.trim() ?? "";
      const payload = !isQuestion ? { approved: typed.toLowerCase() === "yes" } : isText ? typed : JSON.parse(typed);
      resume.push({ interruptId: id, status: "resolved", payload });
    }
    await agent.runAgent({ resume });
  }
  if (process.exitCode) break;
}
terminal.close();
