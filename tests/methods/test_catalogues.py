"""The lists of skills, profiles and features."""

import os

from tests.support.tools import write


def skill(description):
    return f"---\ndescription: {description}\n---\nThe body."


def test_skills_are_found_in_every_root_and_a_bad_one_costs_only_itself(rig, client):
    good = {
        "workspace/.agents/skills/deep/er/one": skill("First."),
        "workspace/sub/.codex/skills/two": "\ufeff" + skill(">\n  Folded\n  text.").replace("\n", "\r\n"),
        "home/skills/folder": skill("Third.\nname: three"),
        ".agents/skills/four": skill("Fourth."),
    }
    bad = {f"home/skills/bad{n}": text for n, text in enumerate(["none", skill("["), skill("''"), skill('"\\ud800"')])}
    unnameable = {os.fsdecode(b"home/skills/\xff"): skill("Unnameable.")}
    write(rig.root, {f"{folder}/SKILL.md": text for folder, text in (good | bad | unnameable).items()})
    write(rig.workspace, {".git/HEAD": ""})
    (rig.home / "skills" / "loop").symlink_to(".")
    [entry] = client.ask("skills/list", cwds=[str(rig.workspace / "sub")])["data"]
    assert [(found["name"], found["description"], found["scope"]) for found in entry["skills"]] == [
        ("one", "First.", "repo"),
        ("two", "Folded text.", "repo"),
        ("three", "Third.", "user"),
        ("four", "Fourth.", "user"),
    ]
    assert [error["path"] for error in entry["errors"]] == [f"{rig.root}/{folder}/SKILL.md" for folder in bad]
    assert client.turn(client.thread(), "Use $four.")["status"] == "completed"
    assert rig.model.saw().count("The body.") == 1


def test_profiles_and_features_follow_the_files(rig, client):
    rig.configure(features="goals = false", tables='[permissions.mine]\ndescription = "Mine."')
    profiles = client.ask("permissionProfile/list")["data"]
    assert [profile["id"] for profile in profiles] == [":read-only", ":workspace", ":danger-full-access", "mine"]
    features = {feature["name"]: feature for feature in client.ask("experimentalFeature/list")["data"]}
    assert (features["goals"]["enabled"], features["goals"]["defaultEnabled"]) == (False, True)
