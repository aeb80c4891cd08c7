// Runs one turn from Node, with the protocol's types, a scripted model and a trace. It needs no Python of its own.
//
//   appserver app-server generate-ts --out protocol
//   npx tsc --strict --module nodenext --types node typed_client.mts && node typed_client.mjs
//   appserver trace trace.jsonl

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { ClientRequest, ServerError, ServerNotification, ServerResults } from "./protocol/index.js";

const home = mkdtempSync(join(tmpdir(), "typed-client-"));
writeFileSync(join(home, "replies.jsonl"), JSON.stringify({ text: "Hello from the script." }));
writeFileSync(
  join(home, "config.toml"),
  `model_provider = "script"
model_providers.script = { wire_api = "scripted", script = "replies.jsonl" }`,
);
const env = { PATH: process.env.PATH, HOME: home, CODEX_HOME: home, APPSERVER_TRACE: "trace.jsonl" };
const server = spawn("appserver", ["app-server"], { env, stdio: ["pipe", "pipe", "inherit"] });
const lines = createInterface({ input: server.stdout })[Symbol.asyncIterator]();

type Method = ClientRequest["method"];
type Params<M extends Method> = Extract<ClientRequest, { method: M }>["params"];
type Result<M extends Method> = NonNullable<ServerResults[M]>;

async function read(): Promise<ServerNotification | ServerError | { id: number; result: unknown }> {
  const line = await lines.next();
  if (line.done) throw new Error("the server exited");
  return JSON.parse(line.value);
}

let lastId = 0;
async function request<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
  server.stdin.write(JSON.stringify({ id: ++lastId, method, params }) + "\n");
  for (;;) {
    const message = await read();
    if ("error" in message) throw new Error(message.error.message);
    if ("result" in message) return message.result as Result<M>;
  }
}

await request("initialize", { clientInfo: { name: "typed_client", version: "1" } });
const { thread } = await request("thread/start", { cwd: home });
await request("turn/start", { threadId: thread.id, input: [{ type: "text", text: "Hi." }] });
for (;;) {
  const message = await read();
  if (!("method" in message)) continue;
  if (message.method === "item/agentMessage/delta") process.stdout.write(message.params.delta);
  if (message.method === "turn/completed") {
    console.log(` (${message.params.turn.status})`);
    break;
  }
}
server.stdin.end();
await once(server, "exit");
rmSync(home, { recursive: true });
