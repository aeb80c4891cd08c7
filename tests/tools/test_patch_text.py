"""The patch format and its matching, as functions of text."""

import difflib
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.environment import files
from appserver.tools.call import ToolError
from appserver.tools.patch.alignment import shared_runs
from appserver.tools.patch.apply_chunks import patched
from appserver.tools.patch.changes import intents_of, paths_of, plan
from appserver.tools.patch.diff import TurnDiff
from appserver.tools.patch.replacing import replaced
from appserver.tools.patch.syntax import parse_patch
from tests.harness.tools import git

OPENING = ["*** Begin Patch", "*** Update File: f"]
AWKWARD = ["", " ", "a", "a ", " a", "-a", "+a", "@@", "*** End Patch", "*** End of File", "*** Add File: x", "\u2028"]
lines = st.lists(st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")))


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
    intents = intents_of("\n".join([*OPENING, *(describe(old, new) or [" first"]), "*** End Patch"]))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "f")).write_bytes(before.encode())
        planned = plan(intents, files.read(paths_of(intents), None, folder), lambda _: True)
        assert planned[0].edits[0].after.data == after.encode()
        (turn := TurnDiff(folder)).add(planned)
        if diff := turn.text():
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
        ("a\nb\n", ["@@ a", "+c"], "a\nc\nb\n"),
        ("a\nb\n", ["+z", "@@ a", "+c", "@@", "-b", "+d"], "a\nc\nd\nz\n"),
        ("a\nb\n", ["@@ a", "+c", "*** End of File"], "a\nb\nc\n"),
        ("a\r\nb", ["@@ b", "+c"], "a\r\nb\r\nc\r\n"),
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


def lines_shared(old, new):
    """How many lines the alignment pairs, having checked that it pairs equal ones, in order."""
    x = y = 0
    runs = shared_runs(old, new)
    for run in runs:
        assert run.old >= x and run.new >= y and run.size
        x, y = run.old + run.size, run.new + run.size
        assert x <= len(old) and old[run.old : x] == new[run.new : y]
    return sum(run.size for run in runs)


def test_any_two_files_are_aligned_rightly_and_a_few_edits_leave_the_rest_paired():
    dice = random.Random(1)
    for _ in range(2000):
        alphabet = "abcdefghijklmnop"[: dice.randint(1, 16)]
        lines_shared(*(dice.choices(alphabet, k=dice.randrange(14)) for _ in range(2)))
    old = dice.choices("abc", k=20_000)
    new = old.copy()
    for place in range(0, 20_000, 200):
        new[place] = "changed"
    assert lines_shared(old, new) == 19_900
    lines_shared(old, dice.choices("abc", k=20_000))  # This one runs out of steps.


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a = 1", "1", "2", "a = 2"),
        ("a.*b\n", ".*", r"\1\n$&", "a\\1\\n$&b\n"),
        ("\ufeffa\r\nb\r\n", "a\nb", "x\ny\r\nz", "\ufeffx\r\ny\r\nz\r\n"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\nb\r\nc\n", "a\nb\nc", "d", "d\n"),
        ("a \nb\n a\nb\n", " a\nb", "c", "a \nb\nc\n"),
        ("if x:  \n\ty\nz\n", "if x:\n    y\n", "if x:\n\tw\n", "if x:  \n\tw\nz\n"),
        ("    say(\u201cx\u201d)\r\n", 'say("x")', "pass", "    pass\r\n"),
        ("a\nb", "b\n", "c\n", "a\nc"),
        ("a\n  b \nc\n", "b\n", "", "a\nc\n"),
        ("", "", "new", "new"),
    ],
)
def test_a_replacement_finds_its_place(before, old, new, after):
    assert replaced(before, old, new, False, "f") == after


@pytest.mark.parametrize(
    ("old", "cause"),
    [("x", "3 times"), ("x\nx", "2 times"), (" x ", "3 times"), ("y", "not in f"), ("", "empty"), ("new", "same")],
)
def test_a_replacement_with_no_one_place_is_refused(old, cause):
    with pytest.raises(ToolError, match=cause):
        replaced("x\nx\nx\n", old, "new", False, "f")


def test_replace_all_takes_every_match_that_does_not_overlap_the_one_before():
    assert replaced("aaaaa b aa", "aa", "aaa", True, "f") == "aaaaaaa b aaa"
