"""Bringing a config within an administrator's requirements. Imported only on a machine that has some."""

import base64
import getpass
import plistlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from xml.parsers.expat import ExpatError

from pydantic import ValidationError

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.requirements import Requirements, implied_by
from appserver.config.tables import ConfigError, Layer, place, validate
from appserver.protocol.base import explain
from appserver.support.jsons import Json


def from_device_profile(of_machine: Path, preference: str) -> Iterator[Json]:
    """What macOS device management sets for the whole machine, and then for this account."""
    for path in (of_machine, of_machine.parent / getpass.getuser() / of_machine.name):
        try:
            encoded = plistlib.loads(path.read_bytes()).get(preference, "")
            yield tomllib.loads(base64.b64decode(encoded).decode("utf-8-sig"))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, TypeError, AttributeError, ExpatError) as error:
            raise ConfigError(f"{path}: `{preference}`: {error}") from None


def read_requirements(required: Layer, managed: Layer) -> Requirements:
    """From `requirements.toml` and `managed_config.toml`. One that we cannot enforce is an error."""
    table = implied_by(managed.table) | required.table
    if keys := Requirements.unenforced(table):
        raise ConfigError(f"{place(required, keys[:1])}: appserver cannot enforce `{keys[0]}`; ask your administrator")
    try:
        return Requirements.model_validate(table)
    except ValidationError as error:
        raise ConfigError(f"{required.path}: {explain(error, table)}") from None


def within_requirements(
    requirements: Requirements, layers: list[Layer], before: ConfigValues, trust: str | None, warnings: list[str]
) -> ConfigValues:
    """The values of `layers`, whose last holds the requirements' pins. Warns of each value that had to give way."""
    values = validate(layers)
    policy = values.approval_policy or ("untrusted" if trust == "untrusted" else "on-request")
    if (allowed := requirements.approval_policies) and policy not in allowed:
        # This is not a pin, because a config cannot say "untrusted".
        values = values.model_copy(update={"approval_policy": allowed[0]})
    for key in sorted(before.model_fields_set - {"features", "hooks"}):  # Those two only gain members.
        if getattr(before, key) != getattr(values, key):
            warnings.append(f"`{key}` is overruled by this machine's managed requirements")
    return values
