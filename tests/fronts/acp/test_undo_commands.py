"""`/diff`, `/undo` and `/redo`."""

from tests.harness.rig import say
from tests.harness.steps import shell


def test_changes_are_shown_taken_back_turn_by_turn_and_never_over_the_users_own(rig, editor):
    notes, other = rig.workspace / "notes", rig.workspace / "other"
    notes.write_text("mine\n")
    session = editor.session()

    def answer_to(command):
        before = len(editor.said())
        assert editor.prompt(session, command) == "end_turn"
        return editor.said()[before:]

    assert "nothing to undo" in answer_to("/undo") and "No turn" in answer_to("/diff")
    rig.model.will(shell("rm notes"), say("ok"), shell("echo theirs > other"), say("ok"))
    for _ in range(3):  # The last turn changes no file.
        editor.prompt(session)
    asked = len(rig.model.requests)
    shown = answer_to("/diff")
    assert shown.startswith("```diff\n") and "+theirs" in shown and "notes" not in shown

    other.write_text("edited\n")
    refusal = answer_to("/undo")
    assert "conflict" in refusal and "`other`" in refusal and other.read_text() == "edited\n"
    assert "`other`" in answer_to("/undo force") and not other.exists() and not notes.exists()
    assert "`other`" in answer_to("/redo") and other.read_text() == "edited\n"

    other.write_text("theirs\n")
    assert "`other`" in answer_to("/undo") and not other.exists() and not notes.exists()
    assert "`notes`" in answer_to("/undo") and notes.read_text() == "mine\n"
    assert len(rig.model.requests) == asked
