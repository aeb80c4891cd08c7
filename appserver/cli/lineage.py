"""A thread's turns as a tree, each under the turn that started it."""

from appserver.protocol.items import prompt_text
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.rollout import Rollout
from appserver.rollout.shown import shown_turn
from appserver.support.jsons import Json

MAX_INDENT = 8  # Levels. A host may make each turn the child of the one before.


def tree(rollouts: list[Rollout]) -> list[Json]:
    """Their turns in the order drawn, with each one's depth. Give the oldest first, so that parents are met first."""
    children: dict[str | None, list[Json]] = {None: []}
    for rollout in rollouts:
        for turn in rollout.fold.history.turns:
            above = next((key for key in (turn.parent_id, turn.root_id) if key and key in children), None)
            children[above].append(_node(rollout, turn))
            children[turn.id] = []
    ordered = []
    stack = [(node, 0) for node in reversed(children[None])]
    while stack:
        node, depth = stack.pop()
        ordered.append(node | {"depth": depth})
        stack += [(child, depth + 1) for child in reversed(children.pop(node["id"], []))]
    return ordered


def _node(rollout: Rollout, turn: StoredTurn) -> Json:
    shown = shown_turn(rollout, turn, "summary")
    prompts = (prompt_text(item["content"]) for item in shown["items"] if item["type"] == "userMessage")
    return {
        "id": turn.id,
        "threadId": rollout.header.id,
        "agent": rollout.header.spawn.get("agent_nickname"),
        "parentTurnId": turn.parent_id,
        "rootTurnId": turn.root_id,
        "status": shown["status"],
        "prompt": next(prompts, None),
    }


def draw(nodes: list[Json]) -> list[str]:
    """From the bottom up, as a line goes down from a turn only if a sibling follows it."""
    drawn, followed = [], set[int]()
    for node in reversed(nodes):
        depth = node["depth"]
        indent = "".join("│  " if level in followed else "   " for level in range(max(0, depth - MAX_INDENT), depth))
        branch = "├─" if depth in followed else "└─"
        agent = f"{node['agent']} ({node['threadId'][-8:]}): " if node["agent"] else ""
        drawn.append(f"{indent}{branch} {node['id']}  {node['status']:11}  {agent}{node['prompt'] or '(no prompt)'}")
        followed = {level for level in followed if level < depth} | {depth}
    return drawn[::-1]
