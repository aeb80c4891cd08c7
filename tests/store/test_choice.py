"""Which store a server uses, and what it costs those who choose none."""

import os
import subprocess
import sys

import pytest

from appserver.config.layers import ConfigError, ConfigSource
from appserver.protocol.errors import RpcError
from appserver.store import choice
from tests.harness.steps import listed, refusal, talk
from tests.rollout.story import command


def url(name):
    return f"postgresql://127.0.0.1:1/{name}"


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_from_environment", {})
    monkeypatch.delenv(choice.VARIABLE, raising=False)
    for folder in "appserver", "system":
        (tmp_path / folder).mkdir()
    return ConfigSource(tmp_path, system=tmp_path / "system")


def test_the_strongest_layer_that_names_a_store_wins(source, monkeypatch):
    assert choice.choose(source) is None
    for path in source.system / "config.toml", source.user_file, source.own_file:
        path.write_text(f'\ufeff"store" = "{url(path)}"\r\nmodel = 7\r\n')
        assert choice.choose(source) == (url(path), 15)
    monkeypatch.setenv(choice.VARIABLE, url("variable"))
    assert choice.choose(source) == choice.choose(source) == (url("variable"), 15)
    assert choice.VARIABLE not in os.environ
    source.flags.update(store=url("flag"), store_lease_secs=3)
    assert choice.choose(source) == (url("flag"), 3)
    (source.system / "managed_config.toml").write_text('store = ""')
    assert choice.choose(source) is None


@pytest.mark.parametrize(
    "data",
    [
        b'store = "postgresql://x',
        b"store postgresql://x",
        b'store = "mysql://x"',
        b"store = 5",
        b'store = "postgresql://x"\n[broken',
        b'store = "postgresql://x"\nstore_lease_secs = 0',
        'store = "postgresql://x"'.encode("utf-16"),
    ],
)
def test_a_broken_file_that_may_name_a_store_chooses_none(source, data):
    source.user_file.write_bytes(data)
    with pytest.raises(ConfigError, match=r"config\.toml"):
        choice.choose(source)


def test_a_broken_file_is_never_guessed_to_name_no_store(source):
    source.user_file.write_text('[projects."/my/work"\n')
    with pytest.raises(ConfigError, match=r"config\.toml"):
        choice.choose(source)


def test_a_variable_that_is_no_url_is_refused_without_repeating_it(source, monkeypatch):
    monkeypatch.setenv(choice.VARIABLE, "host=127.0.0.1 password=secret")
    with pytest.raises(RpcError, match=r"^APPSERVER_STORE must be a postgresql:// URL$"):
        choice.choose(source)


def test_a_server_starts_on_a_broken_config_and_takes_up_its_store_once_it_is_mended(rig, postgres):
    store = postgres.emptied()
    rig.configure(top=f'store = "{store}"\n[broken')
    client = rig.start()
    assert "config.toml" in refusal(client, "thread/list")[1]
    rig.configure(top=f'store = "{store}"')
    assert [talk(client, "hello")[0]] == listed(client)
    assert not list(rig.home.rglob("rollout-*"))


def test_a_missing_driver_is_an_error_that_names_the_extra(rig):
    program = "import sys; sys.modules['psycopg'] = None; from appserver.cli import main; sys.exit(main())"
    env = rig.env | {choice.VARIABLE: url("threads")}
    ran = subprocess.run([sys.executable, "-c", program, "app-server"], env=env, input=b"", capture_output=True)
    assert (ran.returncode, ran.stderr.decode()) == (1, f"appserver: {choice.NO_DRIVER}\n")
    assert "no store is set" in command(rig, "store", "import").stderr


def test_files_cost_no_import_of_the_driver(rig, monkeypatch):
    env = rig.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    monkeypatch.setattr(type(rig), "env", env)
    talk(rig.start(), "hello")
    imported = (rig.root / "stderr.log").read_text()
    assert "appserver.store.choice" in imported
    assert "psycopg" not in imported and "postgres" not in imported
