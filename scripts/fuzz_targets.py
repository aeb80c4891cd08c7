"""What `scripts/fuzz` runs. Each target may refuse its input, but only in the way that its callers expect."""

import contextlib
import json
import shlex
import sys
from pathlib import Path

import atheris
import orjson

with atheris.instrument_imports(include=["appserver"]):
    from appserver.hooks.events import EVENTS
    from appserver.hooks.outcome import read_outcome
    from appserver.providers.sse import EventSplitter
    from appserver.rollout.format.header import Header
    from appserver.rollout.format.records import MALFORMED
    from appserver.rollout.log import MemoryLog
    from appserver.rollout.rollout import Rollout
    from appserver.rollout.shown import shown_turn
    from appserver.rollout.summary import summarize
    from appserver.rpc.messages import Invalid, Request, decode, encode
    from appserver.support.lines import LineSplitter
    from appserver.tools.call import ToolError
    from appserver.tools.patch.matching import patched
    from appserver.tools.patch.syntax import parse_patch
    from appserver.tools.shell.actions import command_actions
    from appserver.tools.shell.evaluator import evaluate
    from appserver.tools.shell.output import Redactor
    from appserver.tools.shell.script import forces_removal, read_script

DATA = Path(__file__).parent.parent / "tests/data"
ROLLOUTS = [path.read_bytes().splitlines() for path in sorted(DATA.rglob("rollout-*.jsonl"))]
ODD = [None, True, 0, -1, 1 << 63, 1.5, "", "x", [], [None], [[]], [{}], {}, {"type": None}, {"type": []}]


def split_anywhere(splitter, data):
    """The result must not depend on where the bytes are cut."""
    cut = data[0] % len(data) if data else 0
    whole, parts = splitter(), splitter()
    result = whole.feed(data) + whole.close()
    assert parts.feed(data[:cut]) + parts.feed(data[cut:]) + parts.close() == result
    return result


def framing(data):
    for message in map(decode, split_anywhere(lambda: LineSplitter(1000), data)):
        if isinstance(message, Request | Invalid):
            assert b"\n" not in encode(
                [message.id, message.params if isinstance(message, Request) else message.error.to_wire()]
            )


def sse(data):
    split_anywhere(EventSplitter, data)


def patch(data):
    text, _, body = data.decode(errors="replace").partition("\f")
    with contextlib.suppress(ToolError):
        for section in parse_patch(f"*** Begin Patch\n{body}\n*** End Patch"):
            patched(text, section.chunks, section.path)


def rollout(data):
    """Damages a real rollout: odd values in place of members, and lines that are torn, moved or doubled."""
    choices = atheris.FuzzedDataProvider(data)
    lines = list(choices.PickValueInList(ROLLOUTS))
    while choices.remaining_bytes():
        at, other = (choices.ConsumeIntInRange(0, len(lines) - 1) for _ in range(2))
        match choices.ConsumeIntInRange(0, 7):
            case 0:
                lines[at] = lines[at][: choices.ConsumeIntInRange(0, len(lines[at]))] + choices.ConsumeBytes(2)
            case 1:
                lines[at] = lines[other]
            case _:
                with contextlib.suppress(ValueError):
                    lines[at] = orjson.dumps(with_an_odd_member(orjson.loads(lines[at]), choices))
    header = Header("id", 0, "id")
    with contextlib.suppress(*MALFORMED):
        header = Header.parse(orjson.loads(lines[0])["payload"], "id")
    opened = Rollout(header, MemoryLog(b"\n".join(lines)))
    opened.recover()
    encode([tuple(summarize(opened)), [shown_turn(opened, turn, "full") for turn in opened.fold.history.turns]])
    opened.fold.context.read(opened.payload_at, "scripted")


def with_an_odd_member(value, choices):
    if not (isinstance(value, dict | list) and value) or not choices.ConsumeIntInRange(0, 7):
        return choices.PickValueInList(ODD)
    key = choices.PickValueInList(list(value) if isinstance(value, dict) else list(range(len(value))))
    value[key] = with_an_odd_member(value[key], choices)
    return value


def shell(data):
    """A script that is called plain must have the words that another reader of shell finds in it."""
    text = data.decode(errors="replace")
    script = read_script(text)
    command_actions(script, "/")
    forces_removal(script)
    if script.plain and not set(text) & set(";|&\n\r\0"):
        assert [word for words in script.plain for word in words] == shlex.split(text)


def rules(data):
    """It runs in this process, without the evaluator's limits, so whatever could take long is left out."""
    if not any(word in data for word in (b"*", b"range", b"<<")):
        evaluate(data.decode(errors="replace"))


def redaction(data):
    cut, redactor = data[0] % len(data) if data else 0, Redactor(lambda: ["sk-0123456789"])
    assert b"sk-0123456789" not in redactor.feed(data[:cut]) + redactor.feed(data[cut:]) + redactor.close()


def hook(data):
    choices = atheris.FuzzedDataProvider(data)
    event, text = choices.PickValueInList(list(EVENTS)), data[:-1].decode(errors="replace")
    with contextlib.suppress(ValueError):
        text = json.dumps(with_an_odd_member(orjson.loads(text), choices)) if len(data) % 2 else text
    encode(read_outcome(event, 0, text, "").entries)


SEEDS = {
    "framing": '\ufeff{"id":1,"method":"m","params":{"a":["\\ud83d",1e5]}}\r\n{"id":"x","error":{"code":1}}\n',
    "sse": "\ufeff: comment\r\nevent: e\ndata: {}\ndata\r\rdata:x\n\n",
    "patch": "a\nb\r\nc\f*** Update File: f\n*** Move to: g\n@@ a\n b\n-c\n+d\n"
    "*** End of File\n*** Add File: h\n+x\n*** Delete File: i",
    "rollout": "\0",
    "shell": "A=1 sudo bash -c 'rm -rf \"$(ls)\"' && sed -n 1,2p a\\ b | rg -n x . > `y`",
    "rules": 'prefix_rule(pattern=["git", ["push", "pull"]], decision="prompt", justification="x")',
    "redaction": "\x05a sk-0123456789 b",
    "hook": '{"continue":true,"decision":"block","reason":"r","systemMessage":"s",'
    '"hookSpecificOutput":{"hookEventName":"e","additionalContext":"c",'
    '"permissionDecision":"allow","updatedInput":{},"decision":{"behavior":"deny"}}} ',
}

if __name__ == "__main__":
    target = sys.argv.pop(1)
    Path(sys.argv[1], "seed").write_text(SEEDS[target])
    print(f"Fuzzing {target}.", file=sys.stderr)
    atheris.Setup(sys.argv, globals()[target])
    atheris.Fuzz()
