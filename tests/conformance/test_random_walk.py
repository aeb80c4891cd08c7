"""Seeded random walks over the protocol, on stdio and on a socket, checked against what is always promised.

A seed fixes the requests and the model's replies, but not how they interleave. WALK_SEEDS=FIRST:END and
WALK_STEPS widen the search.
"""

import contextlib
import json
import os
import queue
import random
import subprocess
import threading
import time
from collections import Counter

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import unix_connect

from tests.harness.rig import Client, RpcError, message, output, response, say, text

SEEDS = range(*map(int, os.environ.get("WALK_SEEDS", "0:3").split(":")))
STEPS = int(os.environ.get("WALK_STEPS", "250"))
PROBE = "probe of the context"
HOOKS = [
    "SessionStart",
    "SessionEnd",
    "PreToolUse",
    "PostToolUse",
    "PostModelRequest",
    "PreCompact",
    "PostCompact",
    "Stop",
    "Interrupt",
]
TOOL = {"type": "function", "name": "lookup", "description": "Looks up.", "inputSchema": {"type": "object"}}


class SocketClient(Client):
    def __init__(self, path, timeout):
        self.timeout, self.log, self.methods, self._unread = timeout, [], {}, []
        self._inbox = queue.SimpleQueue()
        self._held = contextlib.ExitStack()
        self._socket = self._held.enter_context(unix_connect(str(path), max_size=None))
        threading.Thread(target=self._pump, daemon=True).start()
        self.initialize()

    def _pump(self):
        with contextlib.suppress(ConnectionClosed):
            for frame in self._socket:
                self._inbox.put(frame.encode())
        self._inbox.put(b"")

    def write(self, data):
        self._socket.send(json.dumps(data))

    def close(self):
        self._held.close()


class RandomModel:
    """Replies of every kind, and a check of each request's context."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.faults = []
        self.probes = []
        self.calm = False

    def __call__(self, body):
        try:
            context = json.loads(body)["input"]
        except ValueError:  # An interrupt cut the request off.
            return 400
        calls = Counter(item["call_id"] for item in context if item["type"] == "function_call")
        outputs = Counter(item["call_id"] for item in context if item["type"] == "function_call_output")
        if calls != outputs:
            self.faults.append(f"calls and outputs do not pair up: {(calls - outputs) + (outputs - calls)}")
        if PROBE in json.dumps(context[-1]):
            self.probes.append(context)
        return say("ok") if self.calm else self.reply(self.random)

    def reply(self, dice):
        def tool(name, namespace=None, **arguments):
            item = {"type": "function_call", "call_id": f"c{dice.getrandbits(48)}", "name": name}
            return output(item | {"arguments": json.dumps(arguments)} | ({"namespace": namespace} if namespace else {}))

        pause = dice.choice([0.0, 0.01, 0.05, 0.3])
        thought = {"type": "reasoning", "id": f"rs_{dice.getrandbits(48)}", "summary": [], "encrypted_content": "x"}
        patch = f"*** Begin Patch\n*** Add File: f{dice.randrange(3)}.txt\n+{dice.random()}\n*** End Patch"
        full = {
            "type": "response.failed",
            "response": {"error": {"code": "context_length_exceeded", "message": "full"}},
        }
        return dice.choice(
            [
                *[say("one ", pause, "two")] * 6,
                say("slow ", 1.2, "reply"),
                say("long context", tokens=10**6),
                response(output(thought), pause, *message("thought ", pause, "over")),
                response(tool("exec_command", cmd=f"echo a; sleep {pause}; echo b", login=False)),
                response(tool("exec_command", cmd="echo a; sleep 0.6; echo b", login=False, yield_time_ms=250)),
                response(tool("exec_command", cmd="echo a", login=False), pause, tool("apply_patch", input=patch)),
                response(tool("lookup"), *message("and ", pause, "text")),
                response(tool("spawn_agent", "multi_agent_v1", message="help", fork_context=dice.random() < 0.5)),
                say("cut ", pause, "off")[:-2],
                [full],
                500,
            ]
        )


class Walk:
    def __init__(self, rig, seed, transport):
        self.rig, self.random, self.transport = rig, random.Random(seed), transport
        top = "model_context_window = 200000\nthread_unload_delay_secs = 0\nbypass_hook_trust = true"
        rig.configure(top=top, retries=1)
        if seed % 2:  # Hooks add places at which a turn waits.
            pause = [{"hooks": [{"type": "command", "command": "sleep 0.02"}]}]
            (rig.home / "hooks.json").write_text(json.dumps({"hooks": dict.fromkeys(HOOKS, pause)}))
        rig.model.keep_requests = False
        rig.model.default = self.model = RandomModel(seed)
        self.threads, self.turns, self.prompts, self.questions = [], {}, {}, []
        self.read, self.gone, self.server = {}, [], None
        if transport == "socket":
            self.socket = rig.root / "server.sock"
            command = [rig.binary, "app-server", "--listen", f"unix://{self.socket}"]
            with open(rig.root / "stderr.log", "ab") as log:
                self.server = subprocess.Popen(command, env=rig.env, cwd=rig.workspace, stderr=log)
            while "listening on" not in (rig.root / "stderr.log").read_text():
                assert self.server.poll() is None
                time.sleep(0.05)
            self.clients = [SocketClient(self.socket, rig.timeout) for _ in range(3)]
        else:
            self.clients = [rig.start()]

    def listen(self, client):
        """Take what has arrived, and note the threads, turns and questions in it."""
        timeout, client.timeout = client.timeout, 0
        with contextlib.suppress(TimeoutError):
            client.until(lambda _: False)
        client.timeout = timeout
        for seen in client.log[self.read.get(client, 0) :]:
            if seen.get("method") == "turn/started":
                self.turns.setdefault(seen["params"]["threadId"], []).append(seen["params"]["turn"]["id"])
            elif "method" in seen and "id" in seen:
                self.questions.append((client, seen))
            elif "result" in seen and client.methods[seen["id"]] in ("thread/start", "thread/fork"):
                self.threads.append(seen["result"]["thread"]["id"])
        self.read[client] = len(client.log)

    def step(self):
        dice = self.random
        for client in self.clients:
            self.listen(client)
        client = dice.choice(self.clients)
        if self.questions and dice.random() < 0.4:
            self.answer(*self.questions.pop(dice.randrange(len(self.questions))))
            return
        if not self.threads or dice.random() < 0.015:
            mode, policy = dice.choice(["paginated", "paginated", "legacy"]), dice.choice(["never", "untrusted"])
            client.ask("thread/start", historyMode=mode, approvalPolicy=policy, dynamicTools=[TOOL])
            return
        if self.server and dice.random() < 0.02:
            self.clients[self.clients.index(client)] = SocketClient(self.socket, self.rig.timeout)
            self.gone.append(client)
            client.close()
            return
        thread = dice.choice(self.threads[-3:])
        turns = self.turns.get(thread) or ["none"]
        prompt = text(f"prompt {dice.getrandbits(48)}.")
        note = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "note"}]}
        _, method, params = dice.choices(
            moves := [
                (20, "turn/start", {"input": prompt}),
                (8, "turn/steer", {"input": prompt, "expectedTurnId": turns[-1]}),
                (5, "turn/interrupt", {"turnId": dice.choice(["", turns[-1]])}),
                (1, "thread/fork", dice.choice([{}, {"lastTurnId": dice.choice(turns)}])),
                (3, "thread/revert", {"beforeTurnId": dice.choice(turns[-3:])}),
                (1, "thread/rollback", {"numTurns": 1}),
                (2, "thread/compact/start", {}),
                (1, "review/start", {"target": {"type": "uncommittedChanges"}}),
                (2, "thread/archive", {}),
                (4, "thread/unarchive", {}),
                (2, "thread/unsubscribe", {}),
                (9, "thread/resume", dice.choice([{}, {"excludeTurns": True}, {"model": "other"}])),
                (2, "thread/inject_items", {"items": [note]}),
                (2, "thread/shellCommand", {"command": dice.choice(["echo typed", "sleep 0.3"])}),
                (1, "thread/goal/set", {"objective": "go on", "tokenBudget": 60}),
                (2, "thread/goal/clear", {}),
                (1, "thread/name/set", {"name": "named"}),
                (1, "thread/settings/update", {"effort": dice.choice(["low", "high"])}),
                (1, "thread/backgroundTerminals/clean", {}),
                (2, "thread/read", {"includeTurns": True}),
                (1, "thread/list", {"sortKey": "updated_at"}),
            ],
            [move[0] for move in moves],
        )[0]
        self.prompts[client, client.send(method, threadId=thread, **params)] = thread, params.get("input")
        time.sleep(dice.choice([0, 0, 0, 0.002, 0.01, 0.03, 0.1]))

    def answer(self, client, question):
        result = {"decision": self.random.choice(["accept", "accept", "acceptForSession", "decline", "cancel", "?"])}
        if question["method"] == "item/tool/call":
            result = {"success": True, "contentItems": [{"type": "inputText", "text": "found"}]}
        if client in self.clients:
            client.write({"id": question["id"], "result": result})

    def settle(self):
        """Wait for every answer, and end all work."""
        self.model.calm = True
        for client in self.clients:
            self.listen(client)
            for request_id in client.methods.keys() - {seen["id"] for seen in client.log if "method" not in seen}:
                with contextlib.suppress(RpcError):
                    client.result(request_id)
            self.listen(client)
        client, deadline, quiet = self.clients[0], time.monotonic() + 60, 0
        while quiet < 3:
            assert time.monotonic() < deadline, "a thread never came to rest"
            quiet += 1
            for thread in client.ask("thread/loaded/list")["data"]:
                with contextlib.suppress(RpcError):
                    client.ask("thread/backgroundTerminals/clean", threadId=thread)
                    if client.ask("thread/read", threadId=thread)["thread"]["status"]["type"] == "active":
                        quiet = 0
                        client.ask("thread/goal/clear", threadId=thread)
                        client.ask("turn/interrupt", threadId=thread, turnId="")
            time.sleep(0.2)
        for client in self.clients:
            self.listen(client)

    def histories(self, client):
        found = {}
        for thread in self.threads:
            with contextlib.suppress(RpcError):
                client.ask("thread/turns/list", threadId=thread, limit=1)  # Refused for one that has no file yet.
                found[thread] = client.ask("thread/read", threadId=thread, includeTurns=True)["thread"]
        return found

    def probe(self, client, threads):
        """The context that each thread's next turn sends."""
        contexts = {}
        for thread in threads:
            with contextlib.suppress(RpcError):
                client.ask("thread/unarchive", threadId=thread)
            client.ask("thread/goal/clear", threadId=thread)
            client.ask("thread/resume", threadId=thread, excludeTurns=True)
            assert client.turn(thread, PROBE)["status"] == "completed"
            contexts[thread] = self.model.probes[-1]
        return contexts

    def stop(self):
        for client in self.clients:
            client.close()
        if self.server:
            self.server.terminate()
            self.server.wait(30)


def stream_faults(walk, client):
    """Each request is answered once, and what has started completes once, unless the client looked away."""
    answers = Counter(seen["id"] for seen in client.log if "method" not in seen)
    if client not in walk.gone:
        yield from (f"{m} was answered {answers[i]} times" for i, m in client.methods.items() if answers[i] != 1)
    begun, ended = {}, set()
    for seen in client.log:
        method, params = seen.get("method", ""), seen.get("params", {})
        if not method:
            error = seen.get("error", {})
            if error.get("code") == -32603 and "cannot steer" not in error["message"]:
                yield f"{client.methods[seen['id']]}: {error['message']}"
            if client.methods[seen["id"]] == "thread/unsubscribe":
                left = walk.prompts[client, seen["id"]][0]
                begun = {key: kind for key, kind in begun.items() if key[0] != left and key[0] in walk.threads}
        elif method in ("turn/started", "turn/completed", "item/started", "item/completed"):
            subject = params.get("turn") or params["item"]
            key = params["threadId"], params.get("turnId"), subject["id"]
            if key in ended or (method.endswith("started") and key in begun):
                yield f"{method} came twice or late: {subject}"
            if "internal error" in json.dumps(subject.get("error")):
                yield subject["error"]["message"]
            if method.endswith("completed"):
                begun.pop(key, None)
                ended.add(key)
            elif subject.get("type") != "contextCompaction":  # One that fails is left open, as documented.
                begun[key] = subject.get("type", "turn")
        elif "itemId" in params and (params["threadId"], params["turnId"], params["itemId"]) in ended:
            yield f"{method} came after its item had completed"
    if client not in walk.gone:
        yield from (f"a {kind} never completed: {key}" for key, kind in begun.items())


def history_faults(walk, client, histories):
    """Whatever was acknowledged is in the history, unless its turn was reverted."""
    stored = {(thread, turn["id"]): turn for thread, found in histories.items() for turn in found["turns"]}
    for seen in client.log:
        params, (thread, prompt) = seen.get("params", {}), walk.prompts.get((client, seen.get("id")), (None, None))
        if prompt and (result := seen.get("result")):
            if thread not in histories:
                yield f"{thread} accepted a prompt, and cannot be read"
            turn = stored.get((thread, result.get("turnId") or result["turn"]["id"]))
            if turn and (count := json.dumps(turn["items"]).count(prompt[0]["text"])) != 1:
                yield f"an accepted prompt is in its turn {count} times"
        elif seen.get("method") == "turn/completed" and (
            turn := stored.get((params["threadId"], params["turn"]["id"]))
        ):
            if turn["status"] != params["turn"]["status"]:
                yield f"a turn ended {params['turn']['status']}, and reads as {turn['status']}"
        elif seen.get("method") == "item/completed" and (turn := stored.get((params["threadId"], params["turnId"]))):
            item = params["item"]
            kept = next((other for other in turn["items"] if other["id"] == item["id"]), {})
            differs = not kept or any(kept.get(key) != item.get(key) for key in ("text", "status", "aggregatedOutput"))
            if histories[params["threadId"]]["historyMode"] == "paginated" and item.get("text") != "" and differs:
                yield f"an item completed as {item}, and reads as {kept}"


@pytest.mark.beyond
@pytest.mark.parametrize("transport", ["stdio", "socket"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_walk_keeps_every_promise(rig, seed, transport):
    walk = Walk(rig, seed, transport)
    try:
        for _ in range(STEPS):
            walk.step()
        walk.settle()
        faults = [fault for client in walk.clients + walk.gone for fault in stream_faults(walk, client)]
        contexts = walk.probe(walk.clients[0], list(walk.histories(walk.clients[0]))[-3:])
        live = walk.histories(walk.clients[0])
    finally:
        walk.stop()
    faults += [fault for client in walk.clients + walk.gone for fault in history_faults(walk, client, live)]

    restarted = rig.start()
    stored = walk.histories(restarted)
    faults += [f"{key} reads otherwise after a restart" for key in live if live[key]["turns"] != stored[key]["turns"]]
    for thread, context in walk.probe(restarted, contexts).items():
        if context[: len(contexts[thread])] != contexts[thread]:
            faults.append(f"{thread} has another context after a restart")
    faults += [line for line in (rig.root / "stderr.log").read_text().splitlines() if "listening on" not in line]
    assert not faults + walk.model.faults, "\n".join(faults + walk.model.faults)
