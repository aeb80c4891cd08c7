"""What holds for every method."""

import re
from pathlib import Path

from appserver.methods.table import METHODS, resolve

PAGE = Path(__file__).parents[2] / "docs/protocol.md"
ODD = [None, True, -1, 2**63 - 1, 1e300, "", " ", "\0", "../..", "é" * 5000, [], [None], [""], {}, {"type": "x"}]


def test_the_manual_lists_exactly_the_methods_that_are_served():
    section = PAGE.read_text().partition("## Methods")[2].partition("\n## ")[0]
    rows = [row.split("|")[2] for row in section.splitlines() if row.startswith("| ")]
    assert set(re.findall(r"`([\w/]+)`", "".join(rows))) == {"initialize", *METHODS}


def test_odd_params_never_cause_an_internal_fault(rig, client):
    """The `rig` fixture also fails on any traceback in the server's log."""
    usual = {
        "input": [],
        "command": ["true"],
        "roots": [],
        "query": "a",
        "name": "n",
        "items": [],
        "turnId": "",
        "edits": [],
    }
    usual |= {
        "processId": "p",
        "sessionId": "s",
        "server": "s",
        "tool": "t",
        "uri": "u",
        "numTurns": 1,
        "beforeTurnId": "t",
    }
    usual |= {"expectedTurnId": "t", "type": "apiKey", "keyPath": "x", "value": 1, "mergeStrategy": "replace"}
    usual |= {"processHandle": "h", "cwd": "/", "itemIds": ["i"]}
    thread = client.thread()
    client.turn(thread, "hi")
    for method in sorted(set(METHODS) - {"thread/archive", "thread/delete"}):
        fields = resolve(method).params.model_fields.values()
        base = {f.alias: (usual | {"threadId": thread}).get(f.alias) for f in fields if f.is_required()}
        asked = [client.send(method, **base | {field.alias: value}) for field in fields for value in ODD]
        for request_id in asked:
            reply = client.until(lambda m, wanted=request_id: m.get("id") == wanted and "method" not in m)
            assert not reply.get("error", {}).get("message", "").startswith(f"{method} failed"), reply
        client.forget()
    assert client.turn(client.thread(), "still here")["status"] == "completed"
