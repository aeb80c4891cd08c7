"""What every table of a config file shares."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Seconds = Annotated[float, Field(gt=0)]


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True, protected_namespaces=())
