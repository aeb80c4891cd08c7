// node acp_turn.mjs SERVER PROMPT [SESSION]: one prompt, allowing what is asked. Prints what the SDK passed on as JSON.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import { client, methods, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";

const [server, text, earlier] = process.argv.slice(2);
const child = spawn(server, ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
const updates = [];
const asked = [];

const report = await client({ name: "real-clients" })
  .onNotification(methods.client.session.update, ({ params }) => void updates.push(params.update))
  .onRequest(methods.client.session.requestPermission, ({ params }) => {
    asked.push(params.toolCall);
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
    const { session, initialize } = methods.agent;
    await agent.request(initialize, { protocolVersion: PROTOCOL_VERSION, clientCapabilities: {} });
    const place = { cwd: process.cwd(), mcpServers: [] };
    const opened = await (earlier
      ? agent.request(session.load, { ...place, sessionId: earlier })
      : agent.request(session.new, place));
    const sessionId = earlier ?? opened.sessionId;
    const replayed = updates.splice(0);
    if (!earlier) await agent.request(session.setMode, { sessionId, modeId: "read-only" });
    const { stopReason } = await agent.request(session.prompt, { sessionId, prompt: [{ type: "text", text }] });
    return { sessionId, mode: opened.modes.currentModeId, stopReason, replayed };
  });

child.stdin.end();
const [status] = await once(child, "exit");
console.log(JSON.stringify({ ...report, updates, asked, status }));
