"""A skill or a role that cannot be used as it was meant is reported under the right name."""

from appserver.config.layers import ConfigSource
from appserver.config.roles import roles_of
from appserver.config.skills import find_skills
from tests.harness.tools import write


def load(folder, files):
    write(folder, files)
    return ConfigSource(folder, system=folder / "system").load(str(folder))


def test_a_role_that_does_not_parse_is_barred_under_the_name_that_it_gives_itself(tmp_path):
    config = load(tmp_path, {"agents/mine.toml": 'name = "explorer"\r\nsandbox_mode = read-only\r\n'})
    assert list(roles_of(config).broken) == ["explorer"]


def test_a_skill_that_is_too_long_to_send_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    found = find_skills(load(tmp_path, {"skills/long/SKILL.md": "---\ndescription: Long.\n---\n" + "step\n" * 60_000}))
    assert [skill["name"] for skill in found["skills"]] == ["long"]
    assert "over 256 KiB" in found["errors"][0]["message"]
