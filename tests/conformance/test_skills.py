"""Skills as people really have them."""

from tests.harness.setups import add_skill, one_turn
from tests.harness.steps import cpu_seconds


def check_skills_fit(rig, root, count, description, window):
    rig.configure(top=f"model_context_window = {window}")
    for number in range(count):
        add_skill(root, f"job-{number}", description)
    one_turn(rig)
    assert len(rig.model.saw(0)) // 4 < window // 2


def test_the_list_of_skills_leaves_room_in_the_window(rig):
    check_skills_fit(rig, rig.workspace / ".agents/skills", 400, "Does a useful thing. " * 20, 32_000)


def check_explicit_only(rig, root, name, extras):
    add_skill(root, name, "only-when-named", extras)
    client = rig.start()
    thread = client.thread()
    client.turn(thread, "hello")
    assert "only-when-named" not in rig.model.saw()
    client.turn(thread, f"${name} please")
    assert f"steps-of-{name}" in rig.model.saw()


def test_an_explicit_only_skill_is_not_advertised(rig):
    check_explicit_only(
        rig, rig.workspace / ".agents/skills", "deploy", "policy:\n  allow_implicit_invocation: false\n"
    )


def test_the_list_of_skills_can_be_switched_off(rig):
    rig.configure(tables="[skills]\ninclude_instructions = false")
    add_skill(rig.home / "skills", "lint", "words-about-lint")
    one_turn(rig)
    assert "words-about-lint" not in rig.model.saw()


def test_a_skill_is_named_in_a_language_without_spaces(rig):
    add_skill(rig.home / "skills", "ship")
    one_turn(rig, "请用$ship发布")
    assert "steps-of-ship" in rig.model.saw()


def interface(rig, extras):
    add_skill(rig.workspace / ".agents/skills", "notes", extras=extras)
    [skill] = [s for s in rig.start().ask("skills/list")["data"][0]["skills"] if s["name"] == "notes"]
    return skill.get("interface") or {}


def test_a_skill_is_listed_with_its_labels(rig):
    assert interface(rig, "interface:\n  display_name: Release notes\n").get("displayName") == "Release notes"


def skills(client, rig):
    found = client.ask("skills/list", cwds=[str(rig.workspace)], forceReload=True)["data"][0]["skills"]
    return {skill["name"]: skill["enabled"] for skill in found}


def test_extra_skill_roots(rig, client):
    add_skill(rig.root / "second", "release")
    client.ask("skills/extraRoots/set", extraRoots=[str(rig.root / "second")])
    assert "release" in skills(client, rig)


def test_a_skill_can_be_switched_off(rig, client):
    add_skill(rig.workspace / ".agents/skills", "release")
    path = rig.workspace / ".agents/skills/release/SKILL.md"
    assert client.ask("skills/config/write", path=str(path), enabled=False) == {"effectiveEnabled": False}
    assert skills(client, rig)["release"] is False


def test_a_new_skill_is_announced(rig, client):
    add_skill(rig.home / "skills", "first")
    client.turn(client.thread(), "go")
    client.forget()
    add_skill(rig.home / "skills", "second")
    client.timeout = 12
    client.expect("skills/changed")


def skills_cpu(rig, count):
    """The CPU time of a first turn, when each of so many skills has its own switch in the config."""
    root = rig.home / "skills"
    for number in range(count):
        (root / f"s{number}").mkdir(parents=True, exist_ok=True)
        (root / f"s{number}" / "SKILL.md").write_text(
            f"---\nname: s{number}\ndescription: Does a thing.\n---\nSteps.\n"
        )
    switches = (f'[[skills.config]]\npath = "{root}/s{number}/SKILL.md"\nenabled = false\n' for number in range(count))
    rig.configure(tables="".join(switches))
    client = rig.start()
    before = cpu_seconds(client)
    client.turn(client.thread(), "hello")
    return cpu_seconds(client) - before


def test_switches_for_many_skills_do_not_cost_their_square(rig):
    few, many = (skills_cpu(rig, count) for count in (30, 300))
    assert many < 1 + 3 * few and "Does a thing" not in rig.model.saw()
