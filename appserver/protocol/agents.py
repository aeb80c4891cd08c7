"""A sub-agent's state."""

from appserver.protocol.items import AgentState
from appserver.support.casing import snake
from appserver.support.jsons import Json


def is_final(state: AgentState) -> bool:
    return state["status"] != "running"


def agent_status(state: AgentState) -> str | Json:
    """The form that rollouts and the model have."""
    status = state["status"]
    return {status: state["message"]} if status in ("completed", "errored") else snake(status)
