// Ask with NATS's own client: npm install && node ask.mjs "What is 6 * 7?"
import { connect } from "@nats-io/transport-node";

// This client does not read a token from the address, so it is passed apart.
const url = new URL(process.env.NATS_URL ?? "nats://127.0.0.1:4222");
const connection = await connect({ servers: url.host, token: url.username || undefined });
try {
  const reply = await connection.request("taskyard.ask.me", process.argv[2], { timeout: 60_000 });
  console.log(JSON.stringify(reply.json(), null, 2));
} finally {
  await connection.close();
}
