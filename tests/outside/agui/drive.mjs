// Sends argv's task through @ag-ui/client, which throws on a wrong order of events, and prints what it saw.
// Each further argument is one resume: the payloads by step.
import { HttpAgent } from "@ag-ui/client";

const [url, content, ...rounds] = process.argv.slice(2);
const options = { url: `${url}/agui`, headers: { Authorization: `Bearer ${process.env.API_KEY}` } };
const initialMessages = [{ id: "first", role: "user", content }];
const runs = [];

async function run(agent, parameters) {
  const types = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void types.push(event.type) });
  runs.push({ types, interrupts: agent.pendingInterrupts });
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
