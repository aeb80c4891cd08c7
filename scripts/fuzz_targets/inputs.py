"""The table of targets, and ways to make their inputs out of the fuzzer's bytes."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import atheris

ODD = [None, True, 0, -1, 1 << 63, 1.5, 1e308, "", "x", "\0", [], [None], [[]], [{}], {}, {"type": None}, {"type": []}]


class Target(NamedTuple):
    """A function of the fuzzer's bytes, and the inputs that it starts from."""

    run: Callable[[bytes], None]
    seeds: tuple[str, ...]


TARGETS: dict[str, Target] = {}


def target(*seeds):
    def register(run):
        TARGETS[run.__name__] = Target(run, seeds or ("\0",))
        return run

    return register


def texts(data, count):
    """That many texts, which form feeds separate in the input."""
    parts = data.decode(errors="replace").split("\f", count - 1)
    return parts + [""] * (count - len(parts))


def split_anywhere(splitter, data):
    """The result must not depend on where the bytes are cut."""
    cut = data[0] % len(data) if data else 0
    whole, parts = splitter(), splitter()
    result = whole.feed(data) + whole.close()
    assert parts.feed(data[:cut]) + parts.feed(data[cut:]) + parts.close() == result
    return result


def damaged(data, sound):
    """A copy of a sound value, with a few members changed. Random bytes would seldom get past the JSON parser."""
    choices = atheris.FuzzedDataProvider(data)
    value = copy.deepcopy(sound)
    for _ in range(8):
        if not choices.remaining_bytes():
            break
        _damage_a_member(value, choices)
    return value


def with_an_odd_member(value, choices):
    if isinstance(value, dict | list) and choices.ConsumeIntInRange(0, 7):
        _damage_a_member(value, choices)
        return value
    return copy.deepcopy(choices.PickValueInList(ODD))


def _damage_a_member(value, choices):
    if not value:
        return
    keys = list(value) if isinstance(value, dict) else list(range(len(value)))
    key = choices.PickValueInList(keys)
    match choices.ConsumeIntInRange(0, 15):
        case 0:
            del value[key]
        case 1:
            value[key] = copy.deepcopy(value[choices.PickValueInList(keys)])
        case 2:
            value[key] = _text(choices)
        case 3 if isinstance(value, dict):
            value[_text(choices)] = value.pop(key)
        case _:
            value[key] = with_an_odd_member(value[key], choices)


def _text(choices):
    return choices.ConsumeBytes(choices.ConsumeIntInRange(0, 24)).decode(errors="replace")
