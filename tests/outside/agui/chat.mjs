// Plays turns through @ag-ui/client, and prints what it then holds. A turn has what the user says, and what they
// reply to every interrupt: a payload, or "cancelled".
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";

const [url, ...turns] = process.argv.slice(2);
const agent = new HttpAgent({ url: `${url}/agui`, headers: { Authorization: `Bearer ${process.env.API_KEY}` } });
const waiting = [];

for (const { says, replies } of turns.map((turn) => JSON.parse(turn))) {
  if (says) agent.addMessage({ id: randomUUID(), role: "user", content: JSON.stringify(says) });
  const entry = replies === "cancelled" ? { status: replies } : { status: "resolved", payload: replies };
  const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...entry }));
  await agent.runAgent(replies === undefined ? {} : { resume });
  waiting.push(agent.pendingInterrupts.map(({ metadata }) => metadata.step));
}
console.log(JSON.stringify({ waiting, messages: agent.messages }));
