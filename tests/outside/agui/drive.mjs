// Sends argv's task through @ag-ui/client, which throws on a wrong order of events, and prints what it saw.
// Each further argument is one resume: the payloads by step. The tool `double` is the client's own.
import { HttpAgent } from "@ag-ui/client";

const [url, content, ...rounds] = process.argv.slice(2);
const options = { url: `${url}/agui`, headers: { Authorization: `Bearer ${process.env.API_KEY}` } };
const initialMessages = [{ id: "first", role: "user", content }];
const tools = [{ name: "double", description: "Doubles n.", parameters: { type: "object" } }];
const runs = [];

async function run(agent, parameters) {
  const types = [];
  const results = [];
  await agent.runAgent({ ...parameters, tools }, {
    onEvent: ({ event }) => void types.push(event.type),
    onToolCallEndEvent: ({ event: { toolCallId }, toolCallName, toolCallArgs }) => {
      const content = JSON.stringify({ n: toolCallArgs.n * 2 });
      if (toolCallName === "double") results.push({ id: `${toolCallId}:own`, role: "tool", toolCallId, content });
    },
  });
  runs.push({ types, interrupts: agent.pendingInterrupts });
  if (results.length) {
    agent.addMessages(results);
    await run(agent);
  }
}

let agent = new HttpAgent({ ...options, initialMessages });
await run(agent);
if (rounds.length) {
  agent = new HttpAgent({ ...options, threadId: agent.threadId, initialMessages: agent.messages }); // A reloaded page.
  await run(agent);
}
for (const payloads of rounds.map((round) => JSON.parse(round))) {
  const entry = ({ id, metadata }) => ({ interruptId: id, status: "resolved", payload: payloads[metadata.step] });
  await run(agent, { resume: agent.pendingInterrupts.map(entry) });
}
console.log(JSON.stringify({ runs, messages: agent.messages }));
