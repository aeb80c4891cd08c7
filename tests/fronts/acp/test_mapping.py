"""The parts of the translation that need no process."""

import pytest

from appserver.fronts.acp import tool_calls
from appserver.fronts.acp.content import title_of, to_blocks, to_input
from appserver.fronts.notices import fenced
from appserver.protocol.errors import RpcError


def diff_of(kind, diff, **more):
    change = {"path": "/w/a", "kind": {"type": kind, **more}, "diff": diff}
    [shown] = tool_calls.describe({"type": "fileChange", "changes": [change]})["content"]
    return shown["path"], shown.get("oldText"), shown["newText"]


def test_a_diff_is_the_two_sides_of_its_hunks():
    hunks = "@@ -1,2 +1,2 @@\n one\r\n--- two\n+++ 2\n@@ -9 +9 @@\n-end\n\\ No newline at end of file\n+end\n"
    assert diff_of("update", hunks) == ("/w/a", "one\r\n-- two\nend", "one\r\n++ 2\nend\n")
    assert diff_of("update", "@@ -1 +1 @@\n-a\n+b\n\n\nMoved to: /w/b", move_path="/w/b") == ("/w/b", "a\n", "b\n")
    assert diff_of("delete", "gone\n") == ("/w/a", "gone\n", "")


@pytest.mark.parametrize(
    ("command", "title"),
    [("/bin/bash -lc 'echo \"a b\"'", 'echo "a b"'), ("python -c 1", "python -c 1"), ("echo 'open", "echo 'open")],
)
def test_a_title_leaves_out_the_shell(command, title):
    assert tool_calls.without_shell(command) == title


def test_output_cannot_end_its_own_fence():
    assert fenced("a\n````\nb\n") == "`````\na\n````\nb\n`````"


def test_blocks_become_inputs_and_come_back_without_the_attached_text():
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    blocks = [
        {"type": "text", "text": "Compare"},
        {"type": "resource", "resource": {"uri": "file:///w/my%20a.py", "text": "unsaved"}},
        {"type": "resource_link", "uri": "file:///w/b.py", "name": "bee"},
        {"type": "resource", "resource": {"uri": "file:///w/c.zip", "blob": "AAAA"}},
        {"type": "resource", "resource": {"uri": "file:///w/d.png", "blob": "AAAA", "mimeType": "image/png"}},
        image,
    ]
    inputs = list(map(to_input, blocks))
    links = ["[@my a.py](file:///w/my%20a.py)", "[@bee](file:///w/b.py)", "[@c.zip](file:///w/c.zip)"]
    assert inputs[1]["text"] == f'{links[0]}\n<context ref="file:///w/my%20a.py">\nunsaved\n</context>'
    assert inputs[4] == inputs[5] == {"type": "image", "url": "data:image/png;base64,AAAA"}
    assert to_blocks(inputs) == [{"type": "text", "text": "\n".join(["Compare", *links])}, image, image]
    assert title_of(f"Read\n{inputs[1]['text'][:-12]}") == f"Read {links[0]}"


@pytest.mark.parametrize("block", [{}, {"type": "text", "text": 1}, {"type": "audio", "data": "", "mimeType": "a/b"}])
def test_a_block_that_cannot_be_passed_on_is_refused(block):
    with pytest.raises(RpcError) as raised:
        to_input(block)
    assert raised.value.code == -32602
