"""Markdown that is drawn as it arrives."""

import io
import random

import pytest
from rich.console import Console

from appserver.cli.terminal import markdown
from appserver.cli.terminal.markdown import MarkdownStream

TEXT = """# Title

A paragraph with **bold**, `code`, a `List<T>` and Map<K, V>, which is long enough to be wrapped more than once.
[a link](http://example.invalid/a) and <http://example.invalid/b>

1. one
2. two

   more of two
   - nested

```python
def f():

    return 1
```

| name | path |
|---|---|
| a | /a/very/long/path/that/does/not/fit/in/the/column/at/all/END |

> quoted

[ref]: http://example.invalid/c
"""


def drawn(pieces):
    stream = MarkdownStream(Console(file=io.StringIO(), width=41, color_system=None))
    lines = []
    for piece in pieces:
        stream.add(piece)
        lines += stream.settled()
    return lines, stream.finish()


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(markdown, "REST", 0)


@pytest.mark.parametrize("seed", range(5))
def test_however_it_is_cut_it_looks_the_same(seed):
    cuts = sorted(random.Random(seed).sample(range(len(TEXT)), 60))
    early, late = drawn(TEXT[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    first, rest = drawn([TEXT])
    assert early + late == first + rest and len(early) > len(late)


def test_nothing_is_dropped():
    shown = "".join("".join(line.split()) for part in drawn([TEXT]) for line in part)
    for text in ("Map<K,V>", "`List<T>`", "invalid/a", "invalid/c", "END"):
        assert text in shown
    assert shown.count("invalid/b") == 1


def test_a_long_piece_of_code_comes_out_whole_and_as_code(monkeypatch):
    monkeypatch.setattr(markdown, "LONGEST_BLOCK", 200)
    code = [f"# *line* {number}" for number in range(100)]
    early, late = drawn(["```\n", *(f"{line}\n" for line in code), "```\nAfter."])
    assert early + late == ["", *(f"  {line}" for line in code), "", "After."] and len(late) < 10
