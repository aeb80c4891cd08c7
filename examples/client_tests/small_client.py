"""A small client of the app-server protocol, on the standard library alone. test_small_client.py is its test suite."""

import itertools
import json
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class TurnFailed(Exception):
    """The model could not answer. `kind` is the protocol's `codexErrorInfo`."""

    def __init__(self, error: Json) -> None:
        super().__init__(error["message"])
        self.kind = error["codexErrorInfo"]


class Chat:
    """One conversation. If its server dies, the next prompt starts another and carries on."""

    def __init__(self, program: str, env: Mapping[str, str], folder: Path) -> None:
        self.may_run: Callable[[str], bool] = lambda command: False
        self.on_text: Callable[[str], object] = lambda text: None
        self.on_retry: Callable[[str], object] = lambda cause: None
        self.received: list[Json] = []
        self._launch: Callable[[], subprocess.Popen[bytes]] = lambda: subprocess.Popen(
            [program, "app-server"], env=env, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._ids = itertools.count(1)
        self._connect()
        self._thread_id = self._request("thread/start", approvalPolicy="untrusted")["thread"]["id"]

    def ask(self, prompt: str) -> str:
        """The answer. Raises TurnFailed, or ConnectionError if the server dies meanwhile."""
        if self.server.poll() is not None:
            self.close()
            self._connect()
            self._request("thread/resume", threadId=self._thread_id, excludeTurns=True)
        self._request("turn/start", threadId=self._thread_id, input=[{"type": "text", "text": prompt}])
        answer = ""
        while True:
            match self._read():
                case {"method": "item/agentMessage/delta", "params": {"delta": text}}:
                    self.on_text(text)
                case {"method": "item/completed", "params": {"item": {"type": "agentMessage", "text": text}}}:
                    answer = text
                case {"method": "item/commandExecution/requestApproval", "id": request_id, "params": params}:
                    decision = "accept" if self.may_run(params["command"]) else "decline"
                    self._send({"id": request_id, "result": {"decision": decision}})
                case {"method": "error", "params": {"willRetry": True, "error": error}}:
                    self.on_retry(error["additionalDetails"])
                case {"method": "turn/completed", "params": {"turn": turn}}:
                    if turn["error"]:
                        raise TurnFailed(turn["error"])
                    return answer

    def close(self) -> None:
        self.server.communicate()

    def _connect(self) -> None:
        self.server = self._launch()
        self._request("initialize", clientInfo={"name": "small_client", "version": "1"})
        self._send({"method": "initialized"})

    def _request(self, method: str, **params: Any) -> Any:
        self._send({"id": (request_id := next(self._ids)), "method": method, "params": params})
        while (message := self._read()).get("id") != request_id or "method" in message:
            pass
        if "error" in message:
            raise RuntimeError(message["error"]["message"])
        return message["result"]

    def _send(self, message: Json) -> None:
        assert self.server.stdin
        self.server.stdin.write(json.dumps(message).encode() + b"\n")
        self.server.stdin.flush()

    def _read(self) -> Json:
        assert self.server.stdout
        if not (line := self.server.stdout.readline()):
            raise ConnectionError(f"the server exited with status {self.server.wait()}")
        self.received.append(json.loads(line))
        return self.received[-1]
