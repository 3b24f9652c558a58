// An agent with nothing of Taskyard's in it: npm install && node agent.mjs
// bridge.json has the bridge find it, and offer its endpoint as the capability `shipping-quote`.
// From the repository's root, start the mesh first, and export the NATS_URL that it prints:
//   TASKYARD_MCP_CONFIG=examples/javascript/bridge.json taskyard up
//   taskyard run '{"steps": [{"capability": "shipping-quote", "input": {"country": "NO", "kilos": 2}}]}'
import { Svcm } from "@nats-io/services";
import { connect } from "@nats-io/transport-node";

const url = new URL(process.env.NATS_URL ?? "nats://127.0.0.1:4222");
const connection = await connect({ servers: url.host, token: url.username || undefined, maxReconnectAttempts: -1 });
const service = await new Svcm(connection).add({ name: "shipping", version: "1.0.0" });

const EUROS_A_KILO = new Map([["DE", 2], ["FR", 3], ["NO", 5]]);

service.addEndpoint("quote", {
  subject: "shipping.quote",
  metadata: {
    description: "The price of sending a parcel to a country.",
    input_schema: JSON.stringify({
      type: "object",
      properties: { country: { type: "string" }, kilos: { type: "number", exclusiveMinimum: 0 } },
      required: ["country", "kilos"],
    }),
  },
  handler(error, request) {
    if (error) throw error;
    const { country, kilos } = request.json();
    if (!EUROS_A_KILO.has(country)) return request.respondError(404, "We do not ship there.");
    const caller = request.headers?.get("Taskyard-Caller");
    request.respond(JSON.stringify({ euros: 4 + kilos * EUROS_A_KILO.get(country), quoted_for: caller }));
  },
});

await connection.flush();
console.log("serving shipping");
process.once("SIGTERM", () => connection.drain());
