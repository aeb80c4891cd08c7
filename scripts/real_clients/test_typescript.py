"""The generated TypeScript, compiled strictly, and the typed client of examples/ that runs a turn with it."""

import os
import shutil

from scripts.real_clients.stage import HERE

# Each of these must be an error, or the compiler says that the comment is unused.
MISTAKES = """
import type { ClientRequest } from "./protocol/index.js";
// @ts-expect-error
export const noParams: ClientRequest = { id: 1, method: "turn/start" };
// @ts-expect-error
export const wrongType: ClientRequest = { id: 1, method: "thread/read", params: { threadId: 7 } };
export const needsNone: ClientRequest = { id: 1, method: "thread/list" };
"""


def test_typescript(stage):
    rig, packages = stage.rig, stage.installed / "node_modules"
    shutil.copy(HERE.parent.parent / "examples" / "typed_client.mts", rig.workspace)
    (rig.workspace / "mistakes.mts").write_text(MISTAKES)
    (rig.workspace / "node_modules").symlink_to(packages)
    stage.run(rig.binary, "app-server", "generate-ts", "--out", "protocol")
    options = "--strict", "--module", "nodenext", "--types", "node"
    stage.run(packages / ".bin" / "tsc", *options, "typed_client.mts", "mistakes.mts")
    path = os.pathsep.join([os.path.dirname(rig.binary), rig.env["PATH"]])
    assert stage.run("node", "typed_client.mjs", PATH=path) == "Hello from the script. (completed)\n"
    assert "turn/completed" in stage.run(rig.binary, "trace", "trace.jsonl")
