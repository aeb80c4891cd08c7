"""The fixture of the runs that scripts/clients starts."""

import socket

import pytest

from scripts.real_clients.stage import Stage
from tests.conftest import rig, violations  # noqa: F401


@pytest.fixture
def stage(request, rig, violations):  # noqa: F811
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("start these through scripts/clients, which takes the network away")
    stage = Stage(rig, request.path.stem.removeprefix("test_").replace("_", "-"))
    yield stage
    conversations = stage.tap.conversations()
    for refusal in sorted({line for conversation in conversations for line in conversation.refusals()}):
        print(f"\n  refused: {refusal}", end="")
    assert not sorted({line for conversation in conversations for line in violations(conversation)})
