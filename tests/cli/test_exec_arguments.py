"""Command lines that scripts have for the reference, and threads that other clients have left behind."""

import pytest

from appserver.cli.exec_arguments import settle
from appserver.cli.parser import parse
from tests.harness.execs import in_repository, refuse, run, thread_of
from tests.harness.rig import text
from tests.harness.steps import prompts, talk
from tests.rollout.story import command


@pytest.fixture
def rig(rig):
    with in_repository(rig):
        yield rig


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("-C sub -p fast --yolo exec go", {"cd": "sub", "profile": "fast", "yolo": True, "prompt": "go"}),
        ("-C review --add-dir=a e --add-dir b go", {"cd": "review", "add_dir": ["a", "b"], "action": None}),
        ("-c a=1 exec -c a=2 go", {"overrides": ["a=1", "a=2"]}),
        ("-i a.png exec go", {"image": ["a.png"], "prompt": "go"}),
        ("exec go -i a.png b.png", {"image": ["a.png", "b.png"], "prompt": "go"}),
        ("exec resume --last -i a.png go", {"image": ["a.png"], "prompt": "go"}),
        ("exec fork --image a.png ID -i b.png -- -i", {"image": ["a.png", "b.png"], "thread": "ID", "prompt": "-i"}),
        ("exec -- help", {"prompt": "help"}),
    ],
)
def test_flags_are_read_as_the_reference_reads_them(line, meaning):
    settle(args := parse(line.split()))
    assert {name: getattr(args, name) for name in meaning} == meaning


def test_another_commands_words_are_left_alone():
    assert parse(["-c", "a=1", "run", "review"]).prompt == "review"
    with pytest.raises(SystemExit, match="2"):
        parse(["--yolo", "run", "exec"])


@pytest.mark.parametrize("line", ["exec help", "exec help resume", "help exec", "exec --version"])
def test_a_call_for_help_is_no_prompt(capsys, line):
    with pytest.raises(SystemExit, match="0"):
        settle(parse(line.split()))
    assert "appserver" in capsys.readouterr().out


def test_the_last_thread_of_a_folder_is_found_through_a_link_either_way(rig):
    (link := rig.root / "link").symlink_to(rig.workspace)
    direct = thread_of(run(rig, "--json", "go"))
    assert thread_of(run(rig, "--json", "-C", link, "resume", "--last", "go")) == direct
    linked = thread_of(run(rig, "--json", "-C", link, "go"))
    assert thread_of(run(rig, "--json", "resume", "--last", "go")) == linked


def test_a_feature_that_is_not_known_is_refused(rig):
    assert "`shell_tool`" in refuse(rig, "--disable", "shel_tool", "go")
    assert command(rig, "--enable", "nonsense", "run", "go").returncode == 1 and not rig.model.requests
    run(rig, "--disable", "shell_tool", "-c", "features.of_a_later_release=true", "go")


def test_a_one_shot_runs_its_own_turn_and_leaves_the_queue_and_the_goal(rig):
    client = rig.start()
    thread, _ = talk(client, "first")
    client.close()
    client = rig.start()
    client.ask("thread/queue/add", threadId=thread, clientUserMessageId="job", input=text("queued"))
    client.ask("thread/goal/set", threadId=thread, objective="Go on for ever.")
    run(rig, "resume", thread, "second")
    assert command(rig, "run", "--resume", thread, "third").returncode == 0
    assert [prompts([turn]) for turn in client.turns(thread)] == [["first"], ["second"], ["third"]]
    assert len(client.ask("thread/queue/list", threadId=thread)["data"]) == 1 and len(rig.model.requests) == 3
