"""Declaring and trusting hooks."""

import json
import shlex

RECORD = "cat >> seen; echo >> seen"


def hook(command, matcher=None, **options):
    """A matcher group holding one command."""
    group = {"hooks": [{"type": "command", "command": command, **options}]}
    return group if matcher is None else {**group, "matcher": matcher}


def prints(**fields):
    """A command that prints the fields as JSON."""
    return "echo " + shlex.quote(json.dumps(fields))


def specific(event, **fields):
    return prints(hookSpecificOutput={"hookEventName": event, **fields})


def declare(folder, **events):
    folder.mkdir(exist_ok=True)
    (folder / "hooks.json").write_text(json.dumps({"hooks": events}))


def listed(client, **params):
    return client.ask("hooks/list", **params)["data"][0]["hooks"]


def trust(client):
    state = {h["key"]: {"trusted_hash": h["currentHash"]} for h in listed(client)}
    edit = {"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"}
    client.ask("config/batchWrite", edits=[edit], reloadUserConfig=True)


def install(rig, **events):
    """A server that trusts the given hooks."""
    declare(rig.home, **events)
    client = rig.start()
    trust(client)
    return client


def runs(client):
    return [event["run"] for event in client.events("hook/completed")]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def payloads(rig):
    """What hooks that run `RECORD` were given."""
    return [json.loads(line) for line in lines(rig.workspace / "seen") if line]
