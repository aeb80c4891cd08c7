"""A sub-agent's state."""

from pydantic.alias_generators import to_snake

from appserver.protocol.items import AgentState
from appserver.support.jsons import Json


def is_final(state: AgentState) -> bool:
    return state["status"] != "running"


def agent_status(state: AgentState) -> str | Json:
    """The form that rollouts and the model have."""
    status = state["status"]
    return {status: state["message"]} if status in ("completed", "errored") else to_snake(status)
