// Drives a gateway with @a2a-js/sdk, and prints what it saw: node drive.mjs URL KEY VERSION
import { randomUUID } from "node:crypto";
import { Role, TaskState } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";

const [url, key, version] = process.argv.slice(2);
const methods = new Set();

function fetchImpl(address, init) {
  methods.add(JSON.parse(init.body).method);
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer ${key}`);
  return fetch(address, { ...init, headers });
}

const legacyCompat = { enabled: version === "0.3" };
const card = await new DefaultAgentCardResolver({ legacyCompat }).resolve(url);
card.supportedInterfaces = card.supportedInterfaces.filter((each) => each.protocolVersion === version);
const factory = new ClientFactory({ transports: [new JsonRpcTransportFactory({ fetchImpl, legacyCompat })] });
const client = await factory.createFromAgentCard(card);

function request(value, fields = {}, configuration = undefined) {
  const content = { $case: typeof value === "string" ? "text" : "data", value };
  return { message: { messageId: randomUUID(), role: Role.ROLE_USER, parts: [{ content }], ...fields }, configuration };
}
const steps = (capability, input) => ({ steps: [{ id: "a", capability, input }] });
const state = (task) => TaskState[task.status.state].replace("TASK_STATE_", "");

async function read(stream) {
  const payloads = [];
  for await (const { payload } of stream) payloads.push(payload);
  return payloads;
}

const streamed = await read(client.sendMessageStream(request("What is 6 * 7?")));
const fetched = await client.getTask({ id: streamed[0].value.id });

const asked = await client.sendMessage(request("what's the weather"));
const answered = await client.sendMessage(request("Paris", { taskId: asked.id, contextId: asked.contextId }));

const gated = await client.sendMessage(request(steps("launch", {})));
const approved = await client.sendMessage(request({ approved: true, step: "a" }, { taskId: gated.id }));

const slow = await client.sendMessage(request(steps("read", { gate: "never" }), {}, { returnImmediately: true }));
const resumed = client.resubscribeTask({ id: slow.id });
const snapshot = (await resumed.next()).value.payload.value;
const cancelled = await client.cancelTask({ id: slow.id });

// 0.3 cannot list over JSON-RPC.
const listed = version === "1.0" && (await client.listTasks({ contextId: asked.contextId, includeArtifacts: true }));

console.log(
  JSON.stringify({
    skills: card.skills.map((skill) => skill.id),
    stream: streamed.map((payload) => payload.$case),
    answer: fetched.artifacts[0].parts[0].content.value,
    question: [asked, answered].map(state),
    approval: [gated, approved].map(state),
    cancel: [snapshot, cancelled, (await read(resumed)).at(-1).value].map(state),
    missing: await client.getTask({ id: randomUUID() }).catch((error) => error.name),
    listed: listed && listed.tasks.map((task) => [task.id === asked.id, state(task), task.artifacts[0].name]),
    methods: [...methods],
  }),
);
