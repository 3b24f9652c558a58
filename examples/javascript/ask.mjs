// Ask with NATS's own client: npm install && node ask.mjs "What is 6 * 7?"
import { connect } from "@nats-io/transport-node";

const connection = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });
try {
  const reply = await connection.request("taskyard.ask.me", process.argv[2], { timeout: 60_000 });
  console.log(JSON.stringify(reply.json(), null, 2));
} finally {
  await connection.close();
}
