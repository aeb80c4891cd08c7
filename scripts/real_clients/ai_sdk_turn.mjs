// node ai_sdk_turn.mjs SERVER PROMPT [THREAD]: one streamed turn. Prints what the SDK made of it as JSON.
import { streamText } from "ai";
import { createCodexAppServer } from "ai-sdk-provider-codex-cli";

const [codexPath, prompt, threadId] = process.argv.slice(2);
const warnings = [];
const logger = { debug() {}, info() {}, warn: (text) => warnings.push(text), error: (text) => warnings.push(text) };
const provider = createCodexAppServer({ defaultSettings: { codexPath, logger } });
const result = streamText({
  model: provider("scripted"),
  prompt,
  providerOptions: { "codex-app-server": threadId ? { threadId } : { threadMode: "persistent" } },
});

let text = "";
const tools = [];
for await (const part of result.fullStream) {
  if (part.type === "error") throw part.error;
  if (part.type === "text-delta") text += part.text;
  if (part.type === "tool-result") tools.push(part.output);
}
const metadata = (await result.providerMetadata)["codex-app-server"];
const finishReason = await result.finishReason;
console.log(JSON.stringify({ text, tools, warnings, finishReason, threadId: metadata.threadId }));
await provider.close();
