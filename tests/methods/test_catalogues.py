"""The lists of skills, profiles and features."""

import os

from tests.harness.tools import write


def skill(description):
    return f"---\ndescription: {description}\n---\nThe body."


def test_skills_are_found_in_every_root_and_a_bad_one_costs_only_itself(rig, client):
    good = {
        "workspace/.agents/skills/deep/er/one": skill("First."),
        "workspace/sub/.codex/skills/two": "\ufeff" + skill(">\n  Folded\n  text.").replace("\n", "\r\n"),
        "home/skills/folder": skill("Third.\nname: three"),
        ".agents/skills/four": skill("Fourth."),
    }
    bad = {f"home/skills/bad{n}": text for n, text in enumerate(["none", skill("[]"), skill("''"), skill('"\\ud800"')])}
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
    assert [error["path"] for error in entry["errors"]] == [
        f"{rig.root}/{folder}/SKILL.md" for folder in (*bad, "home/skills/\ufffd")
    ]
    assert client.turn(client.thread(), "Use $four.")["status"] == "completed"
    assert rig.model.saw().count("The body.") == 1


def test_profiles_and_features_follow_the_files(rig, client):
    rig.configure(features="goals = false", tables='[permissions.mine]\ndescription = "Mine."')
    profiles = client.ask("permissionProfile/list")["data"]
    assert [profile["id"] for profile in profiles] == [":read-only", ":workspace", ":danger-full-access", "mine"]
    features = {feature["name"]: feature for feature in client.ask("experimentalFeature/list")["data"]}
    assert (features["goals"]["enabled"], features["goals"]["defaultEnabled"]) == (False, True)


def test_front_matter_is_read_as_people_write_it(rig, client):
    written = {
        "Use when: asked.": "Use when: asked.",
        "`make` it.": "`make` it.",
        ">\n  Folded.\nargument-hint: [a] [b]\nupdated: 2025-13-45": "Folded.",
        "Pasted.\nname:\u00a0pasted": "Pasted.",
        "2048": "2048",
    }
    write(rig.home, {f"skills/s{number}/SKILL.md": skill(text) for number, text in enumerate(written)})
    [entry] = client.ask("skills/list")["data"]
    assert [found["description"] for found in entry["skills"]] == list(written.values())
    assert entry["skills"][3]["name"] == "pasted"


def test_a_skill_that_is_switched_off_is_listed_but_kept_from_the_model(rig, client):
    write(rig.home, {f"skills/{name}/SKILL.md": skill(f"About {name}.") for name in "abc"})
    switches = ['name = "a"', f'path = "{rig.home}/skills/b/SKILL.md"']
    rig.configure(tables="".join(f"[[skills.config]]\n{which}\nenabled = false\n" for which in switches))
    assert [found["enabled"] for found in client.ask("skills/list")["data"][0]["skills"]] == [False, False, True]
    client.turn(client.thread(), "Use $a.")
    assert [name for name in "abc" if f"About {name}." in rig.model.saw()] == ["c"]


def test_a_skill_that_is_added_later_can_be_used_once_it_has_been_listed(rig, client):
    client.turn(thread := client.thread(), "hello")
    write(rig.home, {"skills/late/SKILL.md": skill("x" * 3000)})
    client.ask("skills/list", forceReload=True)
    client.turn(thread, "Use $late.")
    assert f"- late: {'x' * 1024} (" in rig.model.saw() and "The body." in rig.model.saw()
