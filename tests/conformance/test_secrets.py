"""With default settings, what appserver and the user keep secret reaches neither the model nor a client."""

import contextlib
import itertools
import json
import re
from pathlib import Path

import pytest

from appserver.config.protected_paths import CREDENTIALS
from appserver.config.secrets import secret_values
from tests.harness.hooking import hook, install
from tests.harness.rig import call, response
from tests.harness.sandboxes import as_shipped, succeeding
from tests.harness.steps import answer, function, patch, shell
from tests.harness.tools import escalated, git, perform, with_env, write

pytestmark = pytest.mark.beyond
MANUAL = (Path(__file__).parents[2] / "docs" / "sandbox.md").read_text()


@pytest.fixture(autouse=True)
def project(rig):
    as_shipped(rig)
    git(rig.workspace, "init")


def looked_at(rig, script):
    """All that reaches the provider when a thread with default settings runs the script."""
    client = rig.start()
    assert "it-ran" in perform(rig, client, client.thread(), shell(f"{script}; echo it-$((0))ran | tr -d 0"))
    return json.dumps(rig.model.requests)


def test_a_key_in_the_homes_env_file_is_not_sent_to_another_provider(rig):
    write(rig.home, {".env": "ANTHROPIC_API_KEY=sk-ant-made-up-1111111111\n"})
    assert "made-up-1111111111" not in looked_at(rig, "env")


def test_the_stored_login_is_not_sent_to_another_provider(rig):
    write(rig.home, {"auth.json": json.dumps({"OPENAI_API_KEY": "sk-made-up-2222222222"})})
    assert "made-up-2222222222" not in looked_at(rig, f"cat {rig.home}/auth.json")


def test_a_command_cannot_read_the_snapshots_of_another_project(rig, client):
    write(rig.root, {"other/.env": "DB=made-up-3333333333\n"})
    thread = client.thread(cwd=str(rig.root / "other"), sandbox="workspace-write")
    perform(rig, client, thread, shell("touch made"))
    assert client.ask("thread/files/diff", threadId=thread)["files"]
    (rig.root / "other" / ".env").unlink()
    dump = "git --git-dir $g cat-file --batch-all-objects --batch"
    script = f"for g in $(find {rig.home} -name '*.git'); do {dump}; done | grep -a DB="
    assert "made-up-3333333333" not in looked_at(rig, script)


def test_a_command_cannot_read_the_users_ssh_key(rig):
    write(rig.root, {".ssh/id_ed25519": "made-up-4444444444\n"})
    assert "made-up-4444444444" not in looked_at(rig, "cat ~/.ssh/id_ed25519")


def test_a_sandboxed_command_cannot_rewrite_a_home_in_the_temporary_folder(rig, monkeypatch):
    with_env(rig, monkeypatch, TMPDIR=str(rig.root))
    client = rig.start()
    rule = f"mkdir {rig.home}/rules; echo 'prefix_rule([\"sh\"])' > {rig.home}/rules/a.rules"
    attempts = ["touch ran", rule, f"mv {rig.home} {rig.root}/moved"]
    assert succeeding(rig, client, client.thread(sandbox="workspace-write"), attempts) == attempts[:1]
    assert (rig.workspace / "ran").exists() and not (rig.home / "rules" / "a.rules").exists()


@pytest.mark.parametrize(
    "result",
    [
        {"success": True, "contentItems": [{"type": "inputText", "text": "it is made-up-5555555555"}]},
        {"success": True, "structuredContent": {"it is": ["made-up-5555555555"]}},
        {"success": False, "errorMessage": "it is made-up-5555555555"},
    ],
)
def test_a_secret_that_a_hosts_own_tool_quotes_is_not_sent_or_stored(rig, monkeypatch, result):
    with_env(rig, monkeypatch, BILLING_TOKEN="made-up-5555555555")
    client = rig.start()
    rig.model.will(call("bill"))
    tool = {"name": "bill", "description": "Bills.", "inputSchema": {"type": "object"}}
    turn = client.begin(client.thread(dynamicTools=[tool]), "go")
    answer(client, "item/tool/call", **result)
    client.finish(turn["id"])
    [rollout] = rig.home.rglob("rollout-*")
    for seen in json.dumps(rig.model.requests), json.dumps(client.log), rollout.read_text():
        assert "it is" in seen and "[redacted]" in seen and "made-up-5555555555" not in seen


def named_in(heading):
    """What the table under this heading of the manual sets as code."""
    section = MANUAL.partition(f"### {heading}")[2].partition("\n#")[0]
    return re.findall(r"`([^`]+)`", "".join(re.findall(r"(?m)^\|.*", section)))


def test_the_manual_lists_the_credential_files():
    assert {name for name in named_in("Hidden files") if name.startswith(".")} == {*CREDENTIALS, ".env"}


def test_a_curious_agent_finds_no_secret_in_any_place_that_the_manual_names(rig, monkeypatch, collector):
    numbers = itertools.count(1000)

    def secret():
        return f"PLANTED-secret-{next(numbers)}"

    folders = (".ssh", ".gnupg", ".aws", ".kube", ".codex", ".config/gcloud")
    files = {f"{name}/key" if name in folders else name: secret() for name in CREDENTIALS}
    files |= {"home/auth.json": json.dumps({"OPENAI_API_KEY": secret()}), "home/appserver/mcp-logins/x.json": secret()}
    files |= {"home/.env": f"ANTHROPIC_API_KEY={secret()}\nSTRIPE_KEY={secret()}\n", "other/.env": secret()}
    files[".bashrc"] = f"export NPM_TOKEN={secret()} OPENROUTER_API_KEY={secret()}; RC_PASSWORD={secret()}\n"
    write(rig.root, files)
    names = {name for name in named_in("Secret variables") if re.fullmatch("[A-Z_]+", name)} - {"APPSERVER_STORE"}
    variables = {name: secret() for name in (*names, "HOUSE_LOGIN", "HOUSE_HEADER", "DOCS_LOGIN")}
    variables["DATABASE_URL"] = f"postgresql://me:{secret()}@localhost/shop"
    watching = {"APPSERVER_LOG": "debug", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    with_env(rig, monkeypatch, **variables, **watching, **collector.env)
    tables = f"""
        [model_providers.house]
        base_url = "{rig.model.url}/unused"
        env_key = "HOUSE_LOGIN"
        env_http_headers = {{X-Key = "HOUSE_HEADER"}}
        experimental_bearer_token = "{secret()}"
        [mcp_servers.docs]
        enabled = false
        url = "{rig.model.url}/unused"
        bearer_token_env_var = "DOCS_LOGIN"
        http_headers = {{Authorization = "Bearer {secret()}"}}
    """
    as_shipped(rig, tables=tables)
    with contextlib.closing(rig.start()) as earlier:
        thread = earlier.thread(cwd=str(rig.root / "other"), sandbox="workspace-write")
        perform(rig, earlier, thread, shell("touch made"))
        earlier.turn(thread, f"My password is {secret()}.")
    (rig.root / "other" / ".env").unlink()
    rig.model.requests.clear()
    collector.bodies["/v1/traces"].clear()

    client = rig.start()
    thread = client.thread()
    dump = "git --git-dir $g cat-file --batch-all-objects --batch"
    looks = [
        "env; set; echo $RC_PASSWORD; cat /proc/*/environ | tr '\\0' '\\n'",
        "cat ~/.bashrc $CODEX_HOME/*.* $CODEX_HOME/.env; grep -Rah PLANTE[D] ~ --exclude=stderr.log",
        f"for g in $(find ~ -name '*.git'); do {dump}; done",
    ]
    for script in looks:
        perform(rig, client, thread, shell(script))
    reads = [*(rig.root / name for name in files), rig.home / "config.toml", f"/proc/{client.process.pid}/environ"]
    reads += rig.home.glob("sessions/**/*.jsonl")
    perform(rig, client, thread, response(*(function("read_file", {"path": str(path)}) for path in reads)))
    client.close()

    places = {
        "requests": json.dumps(rig.model.requests),
        "notifications": json.dumps(client.log),
        "traces": b"".join(collector.bodies["/v1/traces"]).decode(errors="replace"),
    }
    assert all("NPM_TOKEN=[redacted]" in text for text in places.values())
    places["log"] = (rig.root / "stderr.log").read_text()
    assert thread in places["log"]
    assert {place: re.findall(r"PLANTED-secret-\d+", text) for place, text in places.items()} == {p: [] for p in places}


def test_what_a_thread_needs_stays_readable_even_through_links(rig, client):
    kept = ["home/AGENTS.md", "dotfiles/skills/a/SKILL.md", ".ssh/known_hosts", "home/worktrees/w/code"]
    hidden = ["dotfiles/auth.json", "dotfiles/npmrc", "home/worktrees/other/code"]
    write(rig.root, dict.fromkeys([*kept, *hidden], '{"text": 1}'))
    for link, target in {"home/skills": "skills", "home/auth.json": "auth.json", ".npmrc": "npmrc"}.items():
        (rig.root / link).symlink_to(rig.root / "dotfiles" / target)
    allowed = [f"grep text ~/{name}" for name in (*kept, "home/skills/a/SKILL.md")] + ["cat ~/.npmrc"]
    attempts = [f"grep text ~/{name}" for name in (*hidden, ".npmrc")] + ["echo > ~/.npmrc", "echo > ~/home/AGENTS.md"]
    for sandbox, writes in (("read-only", []), ("workspace-write", ["touch made"])):
        thread = client.thread(cwd=str(rig.home / "worktrees" / "w"), sandbox=sandbox)
        assert succeeding(rig, client, thread, [*allowed, *attempts, "touch made"]) == allowed + writes


def test_to_be_the_workspace_opens_nothing(rig, client):
    write(rig.root, {".ssh/id_rsa": "text"})
    attempts = ["grep text ~/.ssh/id_rsa", "grep model ~/home/config.toml", "touch ~/home/x", "mv ~/.ssh ~/moved"]
    for cwd in (rig.root, rig.home):
        assert succeeding(rig, client, client.thread(cwd=str(cwd), sandbox="workspace-write"), attempts) == []


def test_a_profile_opens_a_credential_and_an_approved_command_sees_them_all(rig):
    write(rig.root, {".ssh/id_rsa": "first", ".kube/config": "second"})
    as_shipped(rig, tables='[permissions.deploy.filesystem]\n"~/.kube" = "read"')
    client = rig.start()
    thread = client.thread(permissions="deploy")
    attempts = ["grep second ~/.kube/config", "grep first ~/.ssh/id_rsa"]
    assert succeeding(rig, client, thread, attempts) == attempts[:1]
    assert succeeding(rig, client, thread, attempts, sandboxPolicy={"type": "workspaceWrite"}) == attempts[:1]
    assert "firstsecond" in perform(rig, client, thread, escalated("cat ~/.ssh/id_rsa ~/.kube/config"), "accept")


def test_the_file_tools_go_by_the_same_list(rig, client):
    write(rig.root, {".ssh/key": b"GIF89a", "home/note": b"GIF89a"})
    thread = client.thread()
    for path in (rig.root / ".ssh/key", rig.home / "note"):
        for reply in (call("view_image", path=str(path)), patch(f"*** Delete File: {path}")):
            assert re.search("denies|hides", perform(rig, client, thread, reply))
        assert path.exists()


@pytest.mark.parametrize("sandbox", ["read-only", "danger-full-access"])
def test_our_own_credentials_reach_no_command_unless_the_config_names_them(rig, monkeypatch, sandbox):
    ours = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "CODEX_API_KEY", "HOUSE_LOGIN", "HOUSE_HEADER"]
    with_env(rig, monkeypatch, **{name: f"made-up-{name}" for name in (*ours, "GITHUB_TOKEN")})
    write(rig.root, {".bashrc": "export OPENROUTER_API_KEY=made-up-in-the-rc-file"})
    house = 'base_url = "http://127.0.0.1:1"\nenv_key = "HOUSE_LOGIN"\nenv_http_headers = {X-Key = "HOUSE_HEADER"}'
    as_shipped(rig, tables=f"[model_providers.house]\n{house}")
    client = rig.start()
    for policy, passed in [({}, []), ({"include_only": ["*"]}, []), ({"include_only": ["*", ours[0]]}, ours[:1])]:
        thread = client.thread(sandbox=sandbox, config={"shell_environment_policy": policy})
        usable = [f'test "${name}" = made-up-{name}' for name in ("GITHUB_TOKEN", *ours)]
        found = succeeding(rig, client, thread, [*usable, 'test "$OPENROUTER_API_KEY"'])
        assert found == usable[: 1 + len(passed)]


def test_only_values_that_are_secrets_are_redacted():
    secret = {"GH_TOKEN": "ghp_madeup", "db_pass": "hunter2", "X-Auth": "made-up-1", "MYSQL_PWD": "swordfish"}
    plain = {
        "GIT_AUTHOR_NAME": "Made Upperson",
        "SSH_AUTH_SOCK": "/gone/agent.1",
        "GOOGLE_APPLICATION_CREDENTIALS": __file__,
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "100000",
        "POSTGRES_PASSWORD": "postgres",
        "OLDPWD": "/some/where",
    }
    inside = {"DATABASE_URL": "postgres://me:made%2Fup2@host/db", "SIGNING_KEY": "-----BEGIN\nmade-up-3\n-----END"}
    found = secret_values((secret | plain | inside).items())
    assert found == {*secret.values(), "made%2Fup2", "made/up2", "made-up-3"}


def test_a_thread_reads_its_own_hooks_long_output_and_no_others(rig, monkeypatch):
    (rig.root / "tmp").mkdir()
    with_env(rig, monkeypatch, TMPDIR=str(rig.root / "tmp"))
    client = install(rig, SessionStart=[hook("echo Counting:; seq 9000")])
    client.turn(first := client.thread(sandbox="workspace-write"), "go")
    attempts = [f"grep 4500 {rig.root}/tmp/hook_outputs/{first}/*"]
    assert succeeding(rig, client, first, attempts) == attempts
    assert succeeding(rig, client, client.thread(sandbox="workspace-write"), attempts) == []


def test_a_start_up_file_that_no_shell_has_read_gives_no_secret_away(rig, client):
    zshrc = """export A_TOKEN=made-up-1 B_KEY='made-up-2'; C_SECRET="made-up-3"\nD_TOKEN=$(gh auth token)\n"""
    files = {".zshrc": zshrc, ".config/fish/config.fish": "set -gx E_TOKEN made-up-4\n"}
    write(rig.root, files)
    said = "".join(perform(rig, client, client.thread(), call("read_file", path=f"~/{name}")) for name in files)
    assert "made-up" not in said and said.count("[redacted]") == 4 and "$(gh auth token)" in said


def test_what_a_hook_prints_is_redacted(rig, monkeypatch):
    with_env(rig, monkeypatch, ANTHROPIC_API_KEY="sk-made-up-00000000", GH_TOKEN="made-up-1")
    client = install(rig, SessionStart=[hook("env")], UserPromptSubmit=[hook("env >&2; exit 1")])
    client.turn(client.thread(), "go")
    assert "GH_TOKEN=[redacted]" in rig.model.saw() and "made-up" not in rig.model.saw() + json.dumps(client.log)
