"""Skills and roles on disk, and what a server says of them."""

import json

from tests.harness.tools import write

ROLE = 'name = "reader"\ndescription = "Reads."\ndeveloper_instructions = "words-of-the-role"\n'


def add_skill(root, name, description="Does one thing.", extras=None):
    write(root / name, {"SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\nsteps-of-{name}\n"})
    if extras:
        write(root / name, {"agents/openai.yaml": extras})


def one_turn(rig, prompt="go", **params):
    client = rig.start()
    client.turn(client.thread(**params), prompt)
    return client


def warnings(client):
    return json.dumps(client.events("warning") + client.events("configWarning"))
