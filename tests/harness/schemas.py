"""Holding what a server sent to the schemas that the project publishes."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

SCHEMAS = Path(__file__).parents[2] / "schemas"


@cache
def validators(name):
    """One for each method in the file."""
    schema = json.loads((SCHEMAS / f"{name}.json").read_text())
    shapes = [schema["$defs"][variant["$ref"].rpartition("/")[2]] for variant in schema.get("anyOf", ())]
    by_method = schema.get("properties") or {shape["properties"]["method"]["const"]: shape for shape in shapes}
    return {method: Draft202012Validator({**shape, "$defs": schema["$defs"]}) for method, shape in by_method.items()}


def departures(client):
    for message in client.log[:2000]:
        if "method" in message:
            name, method, value = (
                "ServerRequest" if "id" in message else "ServerNotification",
                message["method"],
                message,
            )
        elif "result" in message and message["id"] in client.methods:
            name, method, value = "ServerResults", client.methods[message["id"]], message["result"]
        else:
            continue
        if method not in validators(name):
            yield f"{method} is not in {name}.json"
        elif error := best_match(validators(name)[method].iter_errors(value)):
            yield f"{method} at {error.json_path}: {error.message[:200]}"
