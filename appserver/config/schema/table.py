"""What every table of a config file shares."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Seconds = Annotated[float, Field(gt=0)]


class Table(BaseModel):
    """A table of a config file. `keys.py` warns of the keys that it does not declare."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True, protected_namespaces=())


def lookup(table: object, path: Sequence[str | int]) -> object:
    for step in path:
        table = table.get(step) if isinstance(table, dict) else None
    return table
