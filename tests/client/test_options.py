"""Keyword arguments as params."""

import json
import subprocess
from pathlib import Path

import pytest

from appserver.client.options import KNOWN, to_params
from appserver.methods.table import resolve


def test_every_param_of_either_server_is_known_and_no_other(rig, reference, tmp_path):
    command = [reference, "app-server", "generate-json-schema", "--experimental", "--out", tmp_path]
    subprocess.run(command, env=rig.env, check=True, capture_output=True)
    for method, known in KNOWN.items():
        ours = resolve(method).params
        theirs = json.loads(next(tmp_path.rglob(f"{ours.__name__}.json")).read_text())["properties"]
        assert known == {field.alias for field in ours.model_fields.values()} | theirs.keys(), method


@pytest.mark.filterwarnings("error")
def test_either_spelling_is_taken_and_the_hosts_own_keys_are_left_alone():
    given = {
        "approval_policy": "never",
        "serviceTier": "fast",
        "cwd": Path("/project"),
        "sandbox_policy": {"type": "workspaceWrite", "writable_roots": [Path("/out")]},
        "output_schema": {"properties": {"due_date": {}}},
    }
    assert to_params(given, "turn/start") == {
        "approvalPolicy": "never",
        "serviceTier": "fast",
        "cwd": "/project",
        "sandboxPolicy": {"type": "workspaceWrite", "writableRoots": ["/out"]},
        "outputSchema": {"properties": {"due_date": {}}},
    }
    for options, method in ({"sandbox": "read-only"}, "turn/start"), ({"sandbox_policy": {}}, "thread/start"):
        with pytest.raises(TypeError, match="give it to"):
            to_params(options, method)
    with pytest.raises(TypeError, match="the same option"):
        to_params({"approval_policy": "never", "approvalPolicy": "untrusted"}, "turn/start")


@pytest.mark.anyio
async def test_an_unknown_option_warns_at_the_callers_line_and_is_still_sent(puppet):
    async with puppet('start = read(); reply(start, thread={"id": start["params"]["aproval_policy"]})') as client:
        with pytest.warns(UserWarning, match="no option `aproval_policy`; did you mean `approval_policy`") as caught:
            assert (await client.start(aproval_policy="sent")).id == "sent"
    assert caught[0].filename == __file__
