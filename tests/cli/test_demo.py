"""`appserver demo`."""

import subprocess


def test_the_demo_shows_a_command_a_killed_turn_that_finishes_and_an_undo_and_leaves_the_home_alone(rig):
    before = sorted(rig.home.rglob("*"))
    ran = subprocess.run([rig.binary, "demo"], env=rig.env, capture_output=True, text=True, check=True)
    steps = ["initialize", "Water the fern.", "turn/completed", "Watering", "SIGKILL", "thread/resume"]
    steps += ["before the crash", "killed turn has completed"]
    steps += ["rm notes.txt", "notes.txt is gone", "notes.txt is back: Water the fern."]
    assert sorted(steps, key=ran.stdout.index) == steps
    assert (ran.stderr, rig.model.requests, sorted(rig.home.rglob("*"))) == ("", [], before)
