"""Reading skills, listing them for the model, naming them in prompts and switching them."""

import tomllib

import pytest

from appserver.config.edits import switch_skill
from appserver.config.layers import ConfigSource
from appserver.config.skill_prompts import named_skills, skill_listing
from appserver.config.skills import find_skills
from tests.harness.setups import add_skill


def skills(*names, description="D."):
    return [{"name": name, "description": description, "path": f"/{name}/SKILL.md"} for name in names]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("$ship: now, ($ship-it).", ["ship", "ship-it"]),
        ("$ship-it", ["ship-it"]),
        ("$shipping $ship_2 $ship2 $ship-out $ship:other $shipé ship", []),
        ("请用$ship发布", ["ship"]),
        ("\N{FULLWIDTH DOLLAR SIGN}shipを使って", ["ship"]),
        ("$ship을", ["ship"]),
        ("用$发布吧", ["发布"]),
        ("$выпуск!", ["выпуск"]),
        ("$выпускной", []),
        ("$cafe\N{COMBINING ACUTE ACCENT} and $v1.2.", ["café", "v1.2"]),
    ],
)
def test_a_name_is_found_in_any_script(prompt, expected):
    known = skills("ship", "ship-it", "发布", "выпуск", "café", "v1.2")
    assert [skill["name"] for skill in named_skills(known, prompt)] == expected


def test_the_list_shortens_descriptions_before_it_leaves_skills_out(configured):
    many = skills(*(f"job{number}" for number in range(30)), description="Ünïcode. " * 100)
    whole, short, cut = (skill_listing(configured({}), many, window) for window in (1_000_000, 64_000, 8000))
    assert (whole.text.count("Ünïcode"), whole.warning) == (3000, None)
    assert 5000 < len(short.text.encode()) <= 5120 and "job29" in short.text and short.warning is None
    assert len(cut.text.encode()) <= 800 and f"only {cut.text.count('SKILL.md')} of 30" in cut.warning
    assert skill_listing(configured({}, overrides={"skills.max_context_tokens": 20_000}), many, 8000) == whole


@pytest.mark.parametrize(
    ("extras", "explicit", "reported"),
    [
        ("\ufeffpolicy:\r\n  allow_implicit_invocation: False # No.\r\n", True, False),
        ("policy: {allow_implicit_invocation: true}", False, False),
        ("# Nothing yet.", False, False),
        ("policy:\n  allow_implicit: false", True, True),
        ("policy:\n  allow_implicit_invocation: never", True, True),
        ("policy: [", True, True),
        ("policy: {allow_implicit_invocation: no}".encode("utf-16"), True, False),
    ],
)
def test_a_skill_whose_policy_cannot_be_read_works_only_when_named(configured, tmp_path, extras, explicit, reported):
    add_skill(tmp_path / "home/skills", "deploy", extras=extras)
    found = find_skills(configured({}))
    assert found["skills"][0].get("explicitOnly", False) == explicit
    assert [error["path"].endswith("openai.yaml") for error in found["errors"]] == [True] * reported


def test_an_icon_must_lie_inside_its_skill(configured, tmp_path):
    add_skill(tmp_path / "home/skills", "a", extras="interface:\n  icon_small: ./i.png\n  icon_large: ../../auth.json")
    assert find_skills(configured({}))["skills"][0]["interface"] == {"iconSmall": f"{tmp_path}/home/skills/a/i.png"}


def test_the_last_switch_takes_effect_however_the_skill_was_named(configured, tmp_path):
    add_skill(tmp_path / "home/skills", "a")
    configured({"home/config.toml": '# Mine.\nmodel = "m"\n'})
    source = ConfigSource(tmp_path / "home")
    by_name, by_path = {"name": "a"}, {"path": f"{tmp_path}/home/skills/a/SKILL.md"}
    steps = [(by_name, False), (by_name, False), (by_path, True), (by_path, False), (by_name, True), (by_path, True)]
    for selector, enabled in steps:
        switch_skill(source, selector, enabled)
        assert bool(find_skills(configured({}))["skills"]) == enabled
    text = source.user_file.read_text()
    assert text.startswith("# Mine.") and len(tomllib.loads(text)["skills"]["config"]) <= 2
