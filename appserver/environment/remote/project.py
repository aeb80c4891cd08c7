"""What a project on another machine tells the model: its `AGENTS.md` files and its skills.

That is text, and all that is taken from it. Its config, hooks, rules and MCP servers could run programs on the server.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from appserver.config.agents_md import instruction_names, within_budget
from appserver.config.layers import LEADS_OUTSIDE, Config, is_not_of_project
from appserver.config.permissions import Permissions, from_mode
from appserver.config.skill_prompts import MAX_SKILL
from appserver.config.skills import MAX_DEPTH, Switches, project_roots
from appserver.config.text_files import prose
from appserver.environment import wire
from appserver.environment.environment import FileFacts, Project
from appserver.environment.remote.plain_files import ask_of_each, real_paths
from appserver.environment.remote.remote import RemoteEnvironment
from appserver.support.jsons import Json
from appserver.support.tasks import gather, in_worker
from appserver.support.text import legible

if TYPE_CHECKING:
    from appserver.protocol.config import Skill

MAX_SKILLS = 500
_ANYTHING = from_mode("danger-full-access")
_WALK = {
    "maxDepth": MAX_DEPTH + 1,
    "maxDirectories": 2000,
    "maxEntries": 20_000,
    "followDirectorySymlinks": True,
    "pruneHiddenDirectories": True,
}


async def read_project(environment: RemoteEnvironment, config: Config, cwd: str) -> Project:
    """Raises OSError."""
    upwards, markers = [Path(cwd), *Path(cwd).parents], config.values.project_root_markers
    real = await real_paths(environment.link, [str(folder / name) for folder in upwards for name in ("", *markers)])
    marked = (depth for depth, folder in enumerate(upwards) if any(str(folder / name) in real for name in markers))
    folders = upwards[next(marked, 0) :: -1]
    project = Project(folders, legible(real.get(str(folders[0]), str(folders[0]))), {}, [], [])
    if cwd not in real:
        project.warnings.append(f"The thread's folder {cwd} is not there on `{environment.link.environment_id}`.")

    async def instructions() -> None:
        project.instructions.update(await read_instructions(environment, config, project, folders))

    async def skills() -> None:
        project.skills.extend(await _read_skills(environment, config, project))

    await gather(lambda read: read(), (instructions, skills))
    return project


async def read_instructions(
    environment: RemoteEnvironment,
    config: Config,
    project: Project,
    folders: list[Path],
    permissions: Permissions = _ANYTHING,
) -> dict[Path, str]:
    """One file for each of these folders."""
    if not (paths := [folder / name for folder in folders for name in instruction_names(config)]):
        return {}
    files = await environment.read(list(map(str, paths)), permissions, str(project.folders[-1]))

    def firsts() -> Iterator[tuple[Path, bytes]]:
        done = set()
        for path, file in zip(paths, files, strict=True):
            try:
                if path.parent not in done and (text := _text(file, project)).strip():
                    done.add(path.parent)
                    yield path, text.encode()
            except OSError as error:
                project.warnings.append(f"{path} is left out: {error}")

    return await in_worker(within_budget, config, firsts(), project.warnings)


async def read_skill_text(environment: RemoteEnvironment, project: Project, path: str) -> str:
    """Raises OSError."""
    [file] = await environment.read([path], _ANYTHING, "/")
    if not (file.target.state or file.problem):
        raise OSError("there is no such file")
    if file.target.state and len(file.target.state.data) > MAX_SKILL:
        raise OSError(f"it is not a file of at most {MAX_SKILL >> 10} KiB")
    return await in_worker(_text, file, project)


async def _read_skills(environment: RemoteEnvironment, config: Config, project: Project) -> list["Skill"]:
    roots = list(map(str, project_roots(config, project.folders)))
    walks = await ask_of_each(environment.link, "fs/walk", roots, _skill_files, options=_WALK)
    listed = {path for root, paths in walks.items() for path in paths if path.is_relative_to(root)}
    if not (skills := sorted(listed)[:MAX_SKILLS]):
        return []
    paths = [*skills, *(path.parent / "agents" / "openai.yaml" for path in skills)]
    files = dict(zip(paths, await environment.read(list(map(str, paths)), _ANYTHING, "/"), strict=True))

    def parse() -> list["Skill"]:
        from appserver.config.skill_files import parse_skill

        found, switches = [], Switches(config)
        for path in skills:
            state, extras = files[path].target.state, files[path.parent / "agents" / "openai.yaml"]
            size, has_extras = len(state.data) if state else 0, bool(extras.target.state or extras.problem)
            skill, errors = parse_skill(path, "repo", lambda each: _text(files[each], project), size, has_extras)
            if switches.allow(skill["name"] if skill else path.parent.name, path):
                project.warnings.extend(f"{error['path']}: {error['message']}" for error in errors)
                found += [skill] if skill else []
        return found

    return await in_worker(parse)


def _skill_files(walk: Json) -> list[Path]:
    paths = (wire.from_uri(entry["path"]) for entry in walk["entries"])
    return sorted({Path(path) for path in paths if os.path.basename(path) == "SKILL.md"})[:MAX_SKILLS]


def _text(file: FileFacts, project: Project) -> str:
    """Empty if there is no such file. Raises OSError."""
    if file.problem:
        raise OSError(file.problem)
    if not file.target.state:
        return ""
    if is_not_of_project(Path(file.target.path), Path(project.real_root)):
        raise OSError(LEADS_OUTSIDE)
    return prose(file.target.state.data)
