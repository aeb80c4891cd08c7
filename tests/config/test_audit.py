"""Whatever the reference takes, we honour, refuse, or list as safe to ignore."""

import pytest
from codex_cli_bin import bundled_codex_path

from appserver.config.schema.unknown_keys import REFUSED as REFUSED_KEYS
from appserver.methods.table import METHODS
from appserver.protocol.unsupported_params import REFUSED
from scripts import drift_audit
from tests.harness.steps import refusal


@pytest.fixture(scope="module")
def theirs():
    with drift_audit.examined(str(bundled_codex_path())) as rig:
        yield rig


@pytest.mark.parametrize("check", drift_audit.CHECKS, ids=lambda check: check.__name__)
def test_all_that_the_reference_has_is_honoured_refused_or_listed(theirs, check):
    assert check(theirs) == [], drift_audit.CHECKS[check]


def test_what_no_list_names_is_found(theirs, monkeypatch):
    monkeypatch.setattr(drift_audit, "NOT_OFFERED", {kind: [] for kind in drift_audit.NOT_OFFERED})
    monkeypatch.setattr(drift_audit, "IGNORED", {})
    assert "feedback/upload" in drift_audit.methods(theirs)
    assert "thread/start serviceName" in drift_audit.params(theirs)
    assert "login.--device-auth" in drift_audit.flags(theirs)
    assert any(line.startswith("codex-auto-review") for line in drift_audit.models(theirs))


def test_no_method_is_both_served_and_listed_as_refused():
    assert not METHODS.keys() & drift_audit.NOT_OFFERED["methods"], "take these out of scripts/not_offered.toml"


def test_what_is_refused_says_so_and_leaves_no_trace(client):
    client.turn(thread := client.thread(), "go")
    for name in REFUSED["ThreadForkParams"]:
        assert name in refusal(client, "thread/fork", threadId=thread, **{name: True})[1]
    for key in REFUSED_KEYS:
        assert key in refusal(client, "thread/start", config={key: True})[1]
    assert "network_proxy" in refusal(client, "thread/start", config={"features.network_proxy.enabled": True})[1]
    assert client.ask("thread/loaded/list")["data"] == [thread]
    client.ask(
        "thread/fork", threadId=thread, config=dict.fromkeys(REFUSED_KEYS, False), experimentalPredictionMode=False
    )
