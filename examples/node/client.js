// A Node.js client, made from the .proto files. With `rankband serve` running:
//
//   rankband create wins
//   npm install
//   RANKBAND_KEY=$(rankband keys create --role write) node client.js
//
// For TLS, RANKBAND_CA_FILE names the authority that signed the service's certificate.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const definition = loader.loadSync("rankband/v1/leaderboard.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  keepCase: true,
  // Scores are int64, which a Number cannot always hold.
  longs: String,
  defaults: true,
});
const { LeaderboardService } = grpc.loadPackageDefinition(definition).rankband.v1;
const address = process.env.RANKBAND_ADDRESS ?? "127.0.0.1:7420";
const ca = process.env.RANKBAND_CA_FILE;
const credentials = ca
  ? grpc.credentials.createSsl(readFileSync(ca))
  : grpc.credentials.createInsecure();
const client = new LeaderboardService(address, credentials);
const key = new grpc.Metadata();
key.set("authorization", `Bearer ${process.env.RANKBAND_KEY}`);

const call = (method, request) =>
  promisify(client[method].bind(client))(request, key, { deadline: Date.now() + 10_000 });

const board = { leaderboard: "wins" };
const event = { player_id: "zoé", match_id: "final", points: "9007199254740993" };
const { duplicate, results } = await call("SubmitScore", { ...board, event });
console.log(`${duplicate ? "known" : "recorded"}: ${results[0].score}, rank ${results[0].rank}`);

const { window } = await call("GetRank", { board, player_id: "zoé", neighbors: 2 });
console.log("around:", window.map((entry) => entry.player_id));

const watch = client.WatchTop({ board, limit: 3 }, key);
for await (const { entries } of watch) {
  console.log("top:", entries.map((entry) => `${entry.rank} ${entry.player_id}`));
  break;
}
watch.on("error", () => {}).cancel();
client.close();
