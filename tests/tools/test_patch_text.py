"""The patch format and its matching, as functions of text."""

import difflib
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.tools.call import ToolError
from appserver.tools.patch.changes import plan
from appserver.tools.patch.diff import TurnDiff
from appserver.tools.patch.matching import patched
from appserver.tools.patch.syntax import parse_patch
from tests.support.tools import git

OPENING = ["*** Begin Patch", "*** Update File: f"]
AWKWARD = ["", " ", "a", "a ", " a", "-a", "+a", "@@", "*** End Patch", "*** End of File", "*** Add File: x", "\u2028"]
lines = st.lists(st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff")))


def update(text, *body):
    [section] = parse_patch("\n".join([*OPENING, *body, "*** End Patch"]))
    return patched(text, section.chunks, "f")


def describe(old, new):
    """Chunks with the least context that makes the first match of each the right one."""
    for context in range(1, len(old) + 2):
        body, position = [], 0
        for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(context):
            start, end = group[0][1], group[-1][2]
            if any(old[early : early + end - start] == old[start:end] for early in range(position, start)):
                break
            body, position = [*body, "@@"], end
            for tag, a, b, c, d in group:
                body += [" " + line for line in old[a:b]] if tag == "equal" else ["-" + line for line in old[a:b]]
                body += ["+" + line for line in new[c:d] if tag != "equal"]
        else:
            return body
    raise AssertionError


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(lines, st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3), lines)), st.sampled_from(["\n", "\r\n"]))
def test_the_patch_for_a_random_edit_gives_exactly_its_result_and_so_does_its_diff(old, edits, ending):
    old, new = ["first", *old], ["first", *old]
    for start, removed, added in edits:
        new[start : start + removed] = added
    before, after = ("".join(line + ending for line in some) for some in (old, new))
    sections = parse_patch("\n".join([*OPENING, *(describe(old, new) or [" first"]), "*** End Patch"]))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "f")).write_bytes(before.encode())
        planned = plan(sections, folder, lambda _: True)
        assert planned[0].edits[0].after.data == after.encode()
        if diff := TurnDiff(folder).add(planned):
            git(folder, "apply", stdin=diff.encode())
        assert path.read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        ("a \na\n", ["-a", "+b"], "a \nb\n"),
        (" a\na \n", ["-a", "+b"], " a\nb\n"),
        ("\u201cx\u201d\u00a0\u2014\ny\n", [' "x" -', "-y"], "\u201cx\u201d\u00a0\u2014\n"),
        ("x\nmark\nx\n", ["@@ mark", "-x", "+y"], "x\nmark\ny\n"),
        ("x\nx\n", ["-x", "+y", "*** End of File"], "x\ny\n"),
        ("x\nx\nx\n", ["-x", "+1", "@@", "-x", "+2"], "1\n2\nx\n"),
        ("a\nb\n", ["@@ a", "+c"], "a\nb\nc\n"),
        ("a\nb", ["-a", "+c"], "c\nb\n"),
        ("a\n\nb\n", [" a", "", "-b"], "a\n\n"),
        ("a\nb\n", ["", "@@", "-a", "+c", ""], "c\nb\n"),
        ("\ufeffa\r\nb\n", ["-a", "+c", " b"], "\ufeffc\r\nb\n"),
        ("", ["+a"], "a\n"),
        ("a\n", [" a", " ", "+b"], "a\n\nb\n"),
        ("a\n", ["-a", "-", "+b"], "b\n"),
        ("a\n", ["-a", "-", "+b", "+"], "b\n"),
        ("x\nmark\nx\n", ["@@ mark", " mark", "-x", "+y"], "x\nmark\ny\n"),
        ("m\nx\nm\nx\n", ["@@ m", " m", "-x"], "m\nx\nm\n"),
        ("a\n", ["-a", "+b", "*** End Patch"], "b\n"),
    ],
)
def test_a_chunk_finds_its_place(before, body, after):
    assert update(before, *body) == after


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (["-b", "@@", "-a"], "must be in file order"),
        (["@@ -1,2 +1,1 @@", "-a"], "no line numbers"),
        (["-a", "*** End of File"], "not found in f"),
        (["@@ nowhere", "-a"], "nowhere"),
        (["@@", "@@", "-a"], "no lines"),
        (["*** Move to: g"], "no chunk"),
        (["a"], "line 3"),
        (["-a", "*** Add File: g", "+x", "", "+y"], "line 6: even an empty line"),
        (["-a", "*** Delete File: g", "-x"], "expected a file header"),
        (["-a", "*** Delete File: g\0"], "NUL"),
    ],
)
def test_a_faulty_patch_is_refused_with_its_cause(body, cause):
    with pytest.raises(ToolError, match=cause):
        update("a\nb\n", *body)


def test_blanks_crlf_and_a_heredoc_wrapper_are_tolerated():
    clean = parse_patch("*** Begin Patch\n*** Add File: f\n+x\n*** End Patch")
    assert (
        parse_patch("<<'EOF'\r\n *** Begin Patch \r\n\r\n *** Add File: f \r\n+x\r\n\r\n*** End Patch\r\nEOF\r\n")
        == clean
    )
