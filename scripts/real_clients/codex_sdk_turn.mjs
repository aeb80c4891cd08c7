// node codex_sdk_turn.mjs SERVER run|stream|abort PROMPT [THREAD]: one turn. Prints what the SDK made of it as JSON.
import { Codex } from "@openai/codex-sdk";

const [codexPathOverride, how, prompt, threadId] = process.argv.slice(2);
const codex = new Codex({ codexPathOverride });
const options = { skipGitRepoCheck: true, modelReasoningEffort: "low", webSearchMode: "disabled" };
const thread = threadId ? codex.resumeThread(threadId, options) : codex.startThread(options);

let result;
if (how === "run") {
  const outputSchema = prompt.includes("JSON") ? { type: "object" } : undefined;
  result = await thread.run(prompt, { outputSchema });
} else {
  const controller = new AbortController();
  const { events } = await thread.runStreamed(prompt, { signal: controller.signal });
  result = { events: [] };
  try {
    for await (const event of events) {
      result.events.push(event);
      if (how === "abort" && event.type === "turn.started") controller.abort();
    }
  } catch (error) {
    result.thrown = error.name;
  }
}
console.log(JSON.stringify({ ...result, threadId: thread.id }));
