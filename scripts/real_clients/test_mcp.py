"""The client scenarios of the official MCP conformance suite, each in every revision that requires it."""

import json
import shlex
import subprocess
import sys

import pytest
import yaml

from scripts.real_clients.stage import CACHE, HERE

SUITE = CACHE / "mcp" / "node_modules" / "@modelcontextprotocol" / "conformance"
NOT_OFFERED = ("auth/basic-cimd",)  # It needs a metadata document that is hosted for the client.
UNSCORED = {
    "2025-03-26": ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"],
    "2025-11-25": ["json-schema-2020-12-preservation"],
    "2026-07-28": ["json-schema-2020-12-preservation"],
}


def scenarios():
    required = {path.stem: yaml.safe_load(path.read_text())["client"] for path in SUITE.glob("requirements/*.yaml")}
    assert required, "start this through scripts/clients, which installs the suite"
    for revision in sorted(required.keys() | UNSCORED.keys()):
        names = [*required.get(revision, ()), *UNSCORED.get(revision, ())]
        yield from ((revision, name) for name in names if name not in NOT_OFFERED)


@pytest.mark.parametrize(("revision", "scenario"), list(scenarios()))
def test_mcp(stage, revision, scenario):
    driver = shlex.join([sys.executable, "-m", "scripts.real_clients.mcp_driver", stage.rig.binary])
    words = ["--scenario", scenario, "--spec-version", revision, "--timeout", "120000", "--output-dir", stage.rig.root]
    command = ["node", SUITE / "dist" / "index.js", "client", "--command", driver, *words]
    ran = subprocess.run(command, env=stage.env, cwd=HERE.parent.parent, capture_output=True, text=True, timeout=180)
    [results] = stage.rig.root.rglob("checks.json")
    checks = json.loads(results.read_text())
    faults = [
        f"{c['id']}: {c.get('errorMessage') or c['description']}"
        for c in checks
        if c["status"] in ("FAILURE", "WARNING")
    ]
    assert (faults, ran.returncode) == ([], 0), results.with_name("stderr.txt").read_text()[-1500:]
    assert any(check["status"] == "SUCCESS" for check in checks)
