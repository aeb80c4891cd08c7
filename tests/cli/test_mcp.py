"""`appserver mcp`."""

import json
import subprocess

import pytest

from appserver.cli.parser import parse
from tests.harness.oauth_mcp import browse, protected_server


def mcp(rig, *args, binary=None):
    command = [binary or rig.binary, "mcp", *args]
    return subprocess.run(command, input="", env=rig.env, cwd=rig.workspace, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("line", "program", "env"),
    [
        ("a npx -y server", "npx -y server", []),
        ("a --env A=1 docker run --env B=2 -c 3 image", "docker run --env B=2 -c 3 image", ["A=1"]),
        ("--env A=1 a x -- y", "x -- y", ["A=1"]),
        ("a --env=A=1 -- x -- y", "x -- y", ["A=1"]),
        ("-- a x --url y", "x --url y", []),
        ("a --url u", "", []),
    ],
)
def test_flags_after_the_first_word_of_a_command_are_its_own(line, program, env):
    args = parse(["mcp", "add", *line.split()])
    assert (args.name, args.program, args.env) == ("a", program.split(), env)


def test_servers_come_and_go_with_the_comments_kept_and_the_references_json(rig, reference):
    rig.configure(
        top="# My settings.", tables='# Mine.\n[mcp_servers.old]\ncommand = "cat"  # Why.\ntool_timeout_sec = 2'
    )
    before = (path := rig.home / "config.toml").read_text()
    assert mcp(rig, "add", "a.b", "--env", "KEY=se=cret", "--", "npx", "-y", "--", "x y").returncode == 0
    assert mcp(rig, "add", "web", "--url", rig.model.url, "--bearer-token-env-var", "TOKEN").returncode == 0
    for words in (["list"], ["get", "a.b"], ["get", "web", "-c", 'mcp_servers.web.disabled_tools=["x"]']):
        ours, theirs = (json.loads(mcp(rig, *words, "--json", binary=one).stdout) for one in (None, reference))
        assert ours == theirs
    assert "npx -y -- 'x y'" in mcp(rig, "list").stdout
    assert "env: KEY=*****" in mcp(rig, "get", "a.b").stdout
    assert "Removed" in mcp(rig, "remove", "a.b").stdout and "Removed" in mcp(rig, "remove", "web").stdout
    assert path.read_text().strip() == before.strip()


def test_the_comment_above_the_next_table_stays_with_it(rig):
    rest = '# About b.\n[mcp_servers.b]\ncommand = "cat"\n\n# About tui.\n[tui]\n'
    rig.configure(tables=f'[mcp_servers.a]\ncommand = "cat"\n\n{rest}')
    assert mcp(rig, "remove", "a").returncode == mcp(rig, "add", "c", "cat").returncode == 0
    text = (rig.home / "config.toml").read_text()
    assert "# About b.\n[mcp_servers.b]" in text and "# About tui.\n[tui]" in text and text.count("# About") == 2


def test_a_mistake_is_named_and_changes_nothing(rig):
    before = (path := rig.home / "config.toml").read_text()
    mistakes = {
        "invalid server name": ["add", "a b", "--", "cat"],
        "either --url": ["add", "a"],
        "KEY=VALUE": ["add", "a", "--env", "KEY", "--", "cat"],
        "http://": ["add", "a", "--url", "nonsense"],
        "No MCP server named 'a'": ["get", "a"],
    }
    for cause, words in mistakes.items():
        done = mcp(rig, *words)
        assert done.returncode == 1 and cause in done.stderr
    assert path.read_text() == before


def test_a_login_from_another_machines_browser_and_a_logout(rig):
    def status():
        return json.loads(mcp(rig, "list", "--json").stdout)[0]["auth_status"]

    with protected_server() as authority:
        assert "appserver mcp login vault" in mcp(rig, "add", "vault", "--url", authority.url).stdout
        command = [rig.binary, "mcp", "login", "vault", "--no-browser", "--scopes", "read,write"]
        with subprocess.Popen(command, env=rig.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as login:
            url = next(line for line in login.stdout if line.startswith("http"))
            shown, _ = login.communicate(f"a slip\n{browse(url.strip(), follow=False)}\n", timeout=30)
        assert login.returncode == 0 and "That is not the address" in shown
        assert [token.scopes for token in authority.access.values()] == [["read", "write"]] and status() == "o_auth"
        assert "Removed OAuth credentials" in mcp(rig, "logout", "vault").stdout
        assert not authority.refresh and status() == "not_logged_in"
