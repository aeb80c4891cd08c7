"""What every table of a config file shares."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from appserver.protocol.base import Model

Seconds = Annotated[float, Field(gt=0)]


class Table(Model):
    """A table of a config file. `unknown_keys.py` warns of the keys that it does not declare."""


def lookup(table: object, path: Sequence[str | int]) -> object:
    for step in path:
        table = table.get(step) if isinstance(table, dict) else None
    return table
