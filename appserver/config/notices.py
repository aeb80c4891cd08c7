"""What the user is told of their set-up when a thread opens."""

from typing import TYPE_CHECKING

from appserver.config.agents_md import instruction_warnings
from appserver.config.layers import Config
from appserver.config.roles import roles_of
from appserver.support.text import legible

if TYPE_CHECKING:
    from appserver.protocol.config import SkillsEntry


def opening_warnings(config: Config, skills: "SkillsEntry") -> list[str]:
    """Each names a file and its fault. `skills` is what `find_skills` found for this config."""
    warnings = [
        *config.warnings,
        *config.unknown_keys,
        *instruction_warnings(config),
        *roles_of(config).warnings,
        *(f"{error['path']}: {error['message']}" for error in skills["errors"]),
    ]
    return list(dict.fromkeys(map(legible, warnings)))
