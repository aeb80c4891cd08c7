"""An edit changes only what was meant, in the file's own indentation, quotes, line ends and encoding, or is refused."""

import random
from functools import partial

import pytest

from appserver.environment.environment import FileFacts, Place, State
from appserver.tools.call import ToolError
from appserver.tools.patch.changes import Intent, intents_of, plan
from appserver.tools.patch.replacing import replaced
from appserver.tools.patch.report import report


def planned(data, intents):
    place = Place("/f", None if data is None else State(data, 0o100644), allowed=True)
    return plan(intents, [FileFacts("/f", place, place)], lambda file: True)


def applied(data, intents):
    return planned(data, intents)[0].edits[0].after.data


def edit(old, new, path="f"):
    return [Intent("update", path, update=partial(replaced, old=old, new=new, everywhere=False, path=path))]


def whole(content, path="f"):
    return [Intent("write", path, content)]


def patch(*body):
    return intents_of("\n".join(["*** Begin Patch", "*** Update File: f", *body, "*** End Patch"]))


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()


LOOP = "for x in y:\n    a()\n    b()\n"


@pytest.mark.parametrize(
    ("before", "intents", "after"),
    [
        (LOOP, edit("a()\nb()", "a()\nif x:\n    b()"), "for x in y:\n    a()\n    if x:\n        b()\n"),
        (LOOP, edit("a() \n    b()", "c()\n    d()\n    b()"), "for x in y:\n    c()\n    d()\n    b()\n"),
        (LOOP, edit("  a()\n  b()", "  if a:\n    b()"), "for x in y:\n    if a:\n        b()\n"),
        (LOOP, edit("for x in y:\na()", "for x in z:\nc()"), "for x in z:\n    c()\n    b()\n"),
        (LOOP, edit("b()", "b()\n\nc()"), LOOP + "\nc()\n"),
        (LOOP, patch(" a()", "-b()", "+c()", "+d()"), "for x in y:\n    a()\n    c()\n    d()\n"),
        (LOOP, patch("    a()", "+    c()"), "for x in y:\n    a()\n    c()\n    b()\n"),
        (LOOP, patch(" a()", "-    b()", "+    if c:", "+        d"), "for x in y:\n    a()\n    if c:\n        d\n"),
        (LOOP, edit("a()\n", ""), "for x in y:\n    b()\n"),
        ("all:\n\tcc a\n", edit("all:\n    cc a", "all:\n    cc a\n    cc b"), "all:\n\tcc a\n\tcc b\n"),
        ("f {\n\ta\n}\n", patch("-    a", "+    if {", "+        a", "+    }"), "f {\n\tif {\n\t\ta\n\t}\n}\n"),
        ("a:\n  b: 1\n", edit("a:\n\tb: 1", "a:\n\tb:\n\t\tc: 1"), "a:\n  b:\n    c: 1\n"),
        ("all:\n\tcc a\n", whole("all:\n    cc a\n"), "all:\n    cc a\n"),
        ("x = 'it\u2019s' + 1\n", edit("x = 'it's' + 1", "x = 'it's' + 2"), "x = 'it\u2019s' + 2\n"),
        ("\u201ca\u201d \u2013 b\n", patch('-"a" - b', '+"c" - b'), "\u201cc\u201d \u2013 b\n"),
        ("a\r\nb\nc\r\nd\n", edit("a\nb\nc\nd", "a\nB\nc\ne\nd"), "a\r\nB\nc\r\ne\nd\n"),
        ("a\r\nb\nc\r\n", whole("a\nb\nc\nd"), "a\r\nb\nc\r\nd"),
        ("a\nb\n", whole("a\r\nc\r\n"), "a\nc\n"),
        ("a\rb\r", edit("a\nb", "a\nc\nb"), "a\rc\rb\r"),
        ("\ufeffa\r\n", intents_of("*** Begin Patch\n*** Add File: f\n+b\n*** End Patch"), "\ufeffb\r\n"),
        (b"Men\xfc=1\n", edit("=1", "=2"), b"Men\xfc=2\n"),
        (b"Men\xfc=1\n", edit("Men\ufffd=1", "Men\ufffd=2"), b"Men\xfc=2\n"),
        (b"Men\xfc=1\nb\n", whole("Men\ufffd=2\nb\nc\n"), b"Men\xfc=2\nb\nc\n"),
        ("a=\u00e9\r\n".encode("utf-16"), patch("+b=\u00fc"), "a=\u00e9\r\nb=\u00fc\r\n".encode("utf-16")),
    ],
)
def test_new_lines_are_fitted_to_the_file(before, intents, after):
    assert applied(as_bytes(before), intents) == as_bytes(after)


@pytest.mark.parametrize(
    ("before", "intents", "cause"),
    [
        (LOOP, edit("for x in y:\na()", "for x in y:\nc()\na()"), "indentation"),
        (LOOP, edit("a()\nb()", "    a()\n    c()"), "indentation"),
        (LOOP, patch(" a()", "-    b()", "+c()"), "indentation"),
        (LOOP, edit("b()", "b()\nc()"), "indented more"),
        (LOOP, edit("  b()", "  b()\n  c()"), "indented more"),
        (LOOP + "if z:\n  b()\n", patch("-b()", "+c()"), "lines 3, 5"),
        ("all:\n\tcc a\n", edit("all:", "b:\n    cc b\nall:"), "indented with tabs"),
        ("all:\n\tcc a\n", whole("all:\n    cc b\n"), "indented with tabs"),
        ("all:\n\tcc a\n", patch("+b:", "+    cc b"), "indented with tabs"),
        ("x = 'it\u2019s'\n", edit("x = 'it's'", "x = 'that's'"), "quotes"),
        ("a\r\n", edit("a\r\n", "a\n"), "line ends"),
        (b"Men\xfc\n", edit("Men", "M\u00e9n"), "not UTF-8"),
        (b"Men\xfc\n", whole("Men\u00fc\n"), "not UTF-8"),
        (b"Men\xfc\n", patch("+\ufffd"), "not UTF-8"),
        (b"\xfc\n\xe9\n", whole("\ufffd\n"), "letters that you cannot see"),
        ("\u8868\n".encode("shift_jis"), edit("\\", "/"), "inside a letter"),
        ("a\n".encode("utf-16-le"), whole("b\n"), "binary"),
        ("a\n".encode("utf-16") + b"\xff", edit("a", "b"), "binary"),
    ],
)
def test_an_edit_with_two_meanings_is_refused_with_the_reason(before, intents, cause):
    with pytest.raises(ToolError, match=f"Nothing was changed.*{cause}"):
        applied(as_bytes(before), intents)


# What a file may be saved as, with the marks that its lines can then hold.
ENCODINGS = [
    ("", "utf-8", "\u2019\u2014\u00a0\u00e9"),
    ("\ufeff", "utf-8", "\u201c\u00fc"),
    ("\ufeff", "utf-16-le", "\u2019\u00e9"),
    ("\ufeff", "utf-16-be", "\u2013"),
    ("", "cp1252", "\u00fc\u2019"),
    ("", "shift_jis", "\u65e5\u8868"),
]
PLAIN = str.maketrans("\u2019\u2014\u2013\u00a0\u201c", "'-- \"")


def random_case(dice):
    """A file, a model's edit of it with the usual slips, and the lines that the file should then have, as bytes."""
    bom, encoding, marks = dice.choice(ENCODINGS)
    step, endings = dice.choice(["\t", "  ", "    "]), dice.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
    depths = [0]
    for _ in range(dice.randint(2, 12)):
        depths.append(dice.randint(0, depths[-1] + 1))
    bodies = [f"say{n}({dice.choice(['', *marks])}x){dice.choice(['', '', ' '])}" for n in range(len(depths))]
    lines = [step * depth + body + dice.choice(endings) for depth, body in zip(depths, bodies, strict=True)]

    tool = dice.choice(["edit", "patch", "whole"])
    exact = tool == "whole" or dice.random() < 0.3
    start = 0 if tool == "whole" else dice.randrange(len(lines))
    end = len(lines) if tool == "whole" else dice.randint(start + 1, len(lines))
    its_step = step if exact else dice.choice([step, "    ", "\t"])
    dedent = 0 if exact else dice.choice([0, min(depths[start:end])])

    def as_copied(depth, body):
        if "utf" not in encoding:
            body = body.encode(encoding).decode(errors="replace")
        return its_step * (depth - dedent) + (body if exact else body.translate(PLAIN).rstrip())

    marked, wanted = [], [[line] for line in lines[:start]]
    for n in range(start, end):
        stays = dice.random() < 0.7
        marked.append((" " if stays else "-", as_copied(depths[n], bodies[n])))
        wanted += [[lines[n]]] * stays
        if dice.random() < 0.3:
            marked.append(("+", as_copied(depths[n], f"new{n}()")))
            wanted.append([f"{step * depths[n]}new{n}(){ending}" for ending in endings])
    wanted += [[line] for line in lines[end:]]
    old, new = ("".join(f"{line}\n" for mark, line in marked if mark != other) for other in "+-")
    intents = {"edit": edit(old, new), "whole": whole(new), "patch": patch(*map("".join, marked))}[tool]
    choices = [[line.encode(encoding) for line in either] for either in [[bom], *wanted]]
    return (bom + "".join(lines)).encode(encoding), intents, choices, old != new


def test_lines_that_the_model_kept_are_unchanged_byte_for_byte_and_new_ones_match_them():
    dice = random.Random(22)
    done = refused = 0
    for _ in range(3000):
        before, intents, wanted, differs = random_case(dice)
        try:
            rest = after = applied(before, intents)
        except ToolError as error:
            assert str(error).startswith("Nothing was changed")
            refused += differs
            continue
        done += 1
        for choices in wanted:
            line = next((line for line in choices if rest.startswith(line)), None)
            assert line is not None, (before, intents, after)
            rest = rest[len(line) :]
        assert not rest, (before, intents, after)
    assert refused < done / 20


def test_a_result_shows_the_changed_lines_and_is_short_however_many_they_are():
    before = "".join(f"line {n}\n" for n in range(1, 1001))
    said = report(planned(before.encode(), whole(before.replace("line 7\n", "").replace("line 500\n", "five\n"))))
    assert said.split("f now has:\n")[1].split("\n")[:5] == ["5\tline 5", "6\tline 6", "7\tline 8", "8\tline 9", "…"]
    assert "499\tfive\n" in said
    assert len(report(planned(before.encode(), whole(before.upper())))) < 3200
    assert "1\tx" not in report(planned(None, whole("x"))) and "1\tx" in report(planned(None, whole("x")), True)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("a.py", "x = 1\nif x:\n    y = '\\d'\n", "x = 1\nif x\n    y = 2\n"),
        ("run", "#!/usr/bin/env python3\nx = 1\n", "#!/usr/bin/env python3\nreturn 1\n"),
        ("a.json", '\ufeff{\n"a": 1}\n', '\ufeff{\n"a": 1,}\n'),
        ("a.toml", "[a]\nb = 1\n", "[a]\nb = \n"),
        ("a.yml", "a: !Ref b\n---\nc: 1\n", "a: 1\nb: c: d\n"),
        ("a.sh", "true\nif true; then ls; fi\n", "true\nif true; then ls\n"),
    ],
)
def test_only_a_new_syntax_error_is_reported_with_its_line(name, good, bad):
    for before in good.encode(), None:
        assert "syntax error at line 2" in report(planned(before, whole(bad, name)))
    for before, after in (bad, good), (bad, bad + "\n"), (good, good + "\n"):
        assert "syntax" not in report(planned(before.encode(), whole(after, name)))
