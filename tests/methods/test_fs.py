"""`fs/*`."""

import base64
import os

from tests.harness.steps import refusal
from tests.harness.tools import write


def test_a_file_is_read_as_it_was_written_and_keeps_its_mode_and_links(rig, client):
    write(rig.workspace, {"script": "old", "linked": "old"})
    (rig.workspace / "script").chmod(0o750)
    (rig.workspace / "soft").symlink_to("script")
    os.link(rig.workspace / "linked", rig.workspace / "hard")
    data = base64.b64encode(bytes(range(256))).decode()
    for written, read in [("new", "new"), ("soft", "script"), ("linked", "hard")]:
        client.send("fs/writeFile", path=str(rig.workspace / written), dataBase64=data)
        assert client.ask("fs/readFile", path=str(rig.workspace / read)) == {"dataBase64": data}
    status = (rig.workspace / "script").stat()
    assert status.st_mode & 0o777 == 0o750
    about = client.ask("fs/getMetadata", path=str(rig.workspace / "soft"))
    assert (about["isFile"], about["isSymlink"], about["modifiedAtMs"]) == (True, True, status.st_mtime_ns // 10**6)
    assert about["sizeBytes"] == status.st_size
    assert client.ask("fs/getMetadata", path=str(rig.workspace))["sizeBytes"] is None


def test_folders_are_made_listed_copied_and_removed(rig, client):
    source, copy = rig.workspace / "source", rig.workspace / "copy"
    client.ask("fs/createDirectory", path=str(source / "a" / "b"), recursive=None)
    write(source, {"a/file": "x", os.fsdecode(b"caf\xe9"): ""})
    (source / "link").symlink_to("a")
    (source / "dead").symlink_to("nowhere")
    os.mkfifo(source / "pipe")
    client.ask("fs/copy", sourcePath=str(source), destinationPath=str(copy), recursive=True)
    entries = client.ask("fs/readDirectory", path=str(copy))["entries"]
    listed = [(entry["fileName"], entry["isDirectory"], entry["isFile"]) for entry in entries]
    assert listed == [("a", True, False), ("caf\ufffd", False, True), ("link", True, False)]
    client.ask("fs/remove", path=str(copy / "link"))
    assert (copy / "a" / "file").read_text() == "x" and os.readlink(copy / "dead") == "nowhere"
    for _ in range(2):
        client.ask("fs/remove", path=str(copy))
    assert not copy.exists()


def test_each_refusal_names_its_cause_and_loses_nothing(rig, client):
    write(rig.workspace, {"folder/file": "kept", "huge": ""})
    os.truncate(rig.workspace / "huge", 1 << 30)
    os.mkfifo(rig.workspace / "pipe")
    folder, file, huge, pipe, missing = (
        str(rig.workspace / name) for name in ("folder", "folder/file", "huge", "pipe", "missing")
    )
    cases = [
        ("readFile", {"path": "relative"}, -32600, "absolute"),
        ("readFile", {"path": "/a\0"}, -32600, "NUL"),
        ("readFile", {"path": missing}, -32603, f"No such file or directory: {missing}"),
        ("readFile", {"path": pipe}, -32600, "not a file"),
        ("readFile", {"path": huge}, -32600, "45 MiB"),
        ("writeFile", {"path": file, "dataBase64": "!"}, -32600, "base64"),
        ("writeFile", {"path": pipe, "dataBase64": ""}, -32600, "not a regular file"),
        ("writeFile", {"path": f"{missing}/file", "dataBase64": ""}, -32603, "No such file"),
        ("createDirectory", {"path": folder, "recursive": False}, -32603, "exists"),
        ("remove", {"path": folder, "recursive": False}, -32603, "not empty"),
        ("remove", {"path": missing, "force": False}, -32603, "No such file"),
        ("copy", {"sourcePath": folder, "destinationPath": missing}, -32600, "recursive"),
        ("copy", {"sourcePath": folder, "destinationPath": f"{folder}/in", "recursive": True}, -32600, "itself"),
        ("copy", {"sourcePath": file, "destinationPath": file}, -32603, "same file"),
    ]
    for method, params, code, cause in cases:
        found, message = refusal(client, f"fs/{method}", **params)
        assert found == code and cause in message, message
    assert (rig.workspace / "folder" / "file").read_text() == "kept" and not os.path.exists(missing)


def test_a_watch_reports_changes_until_it_or_its_connection_ends(rig, client):
    def changed(watch):
        found = client.until(lambda m: m.get("method") == "fs/changed" and m["params"]["watchId"] == watch)
        return [os.path.relpath(path, rig.workspace) for path in found["params"]["changedPaths"]]

    late = rig.workspace / "a" / "late"
    assert client.ask("fs/watch", watchId="folder", path=str(rig.workspace)) == {"path": str(rig.workspace)}
    client.ask("fs/watch", watchId="file", path=str(late))
    assert "already exists" in refusal(client, "fs/watch", watchId="file", path=str(late))[1]
    late.parent.mkdir()
    late.touch()
    assert (changed("folder"), changed("file")) == (["a"], ["a/late"])
    client.ask("fs/unwatch", watchId="folder")
    client.forget()
    (rig.workspace / "unseen").touch()
    for change in (late.unlink, late.touch):
        change()
        assert changed("file") == ["a/late"]
    assert {event["watchId"] for event in client.events("fs/changed")} == {"file"}
    client.close()
    assert client.process.returncode == 0
