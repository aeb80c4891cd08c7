"""The tools that one turn offers its model."""

from collections.abc import Iterable, Iterator

from appserver.support.jsons import Json
from appserver.tools.builtin import goals, subagents
from appserver.tools.builtin.apply_patch import ApplyPatch
from appserver.tools.builtin.dynamic import dynamic_offers
from appserver.tools.builtin.edit_file import EditFile, WriteFile
from appserver.tools.builtin.exec_command import ExecCommand
from appserver.tools.builtin.read_file import ReadFile
from appserver.tools.builtin.request_user_input import RequestUserInput
from appserver.tools.builtin.update_plan import UpdatePlan
from appserver.tools.builtin.view_image import ViewImage
from appserver.tools.builtin.write_stdin import WriteStdin
from appserver.tools.call import ToolError
from appserver.tools.host import Host
from appserver.tools.tool import Offer, Tool

IN_THE_ENVIRONMENT: tuple[type[Tool], ...] = (
    ExecCommand,
    WriteStdin,
    ReadFile,
    ApplyPatch,
    EditFile,
    WriteFile,
    ViewImage,
)
ANYWHERE: tuple[type[Tool], ...] = (
    UpdatePlan,
    RequestUserInput,
    goals.GetGoal,
    goals.CreateGoal,
    goals.UpdateGoal,
    subagents.SpawnAgent,
    subagents.SendInput,
    subagents.WaitAgent,
    subagents.CloseAgent,
    subagents.ResumeAgent,
)


class Toolbox:
    """The tools that a turn's model may call, and the list of them that it is sent."""

    def __init__(self, host: Host) -> None:
        self._offers = {(offer.namespace and offer.namespace[0], offer.spec["name"]): offer for offer in _offers(host)}
        self.specs = _grouped(offer for offer in self._offers.values() if offer.listed)
        mode, options = host.config.values.web_search, host.config.values.web_search_options
        if options is not None and mode != "disabled" and (mode or host.provider.hosts_web_search):
            live = mode == "live" if mode else not host.settings.permissions.sandboxed
            self.specs.append({"type": "web_search", "external_web_access": live, **options})

    def find(self, namespace: str | None, name: str) -> Offer:
        if offer := self._offers.get((namespace, name)):
            return offer
        known = ", ".join(".".join(filter(None, key)) for key, offer in self._offers.items() if offer.listed)
        raise ToolError(f"There is no tool `{'.'.join(filter(None, (namespace, name)))}`. The tools are: {known}.")


def _grouped(offers: Iterable[Offer]) -> list[Json]:
    """A namespace stands where its first tool would."""
    specs: list[Json] = []
    members: dict[str, list[Json]] = {}
    for offer in offers:
        if not offer.namespace:
            specs.append(offer.spec)
            continue
        name, description = offer.namespace
        if name not in members:
            members[name] = []
            specs.append({"type": "namespace", "name": name, "description": description, "tools": members[name]})
        members[name].append(offer.spec)
    return specs


def _offers(host: Host) -> Iterator[Offer]:
    """A later offer replaces an earlier one of the same name."""
    tools = (*(IN_THE_ENVIRONMENT if host.settings.has_environment else ()), *ANYWHERE)
    yield from filter(None, (tool.offer(host) for tool in tools))
    if host.tool_state.servers:
        from appserver.tools.builtin.mcp import mcp_offers

        yield from mcp_offers(host)
    yield from dynamic_offers(host.tool_state.dynamic_tools)
