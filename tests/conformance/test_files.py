"""Finding and reading files for a client."""

import base64


def test_file_search_reaches_every_file_of_a_large_repository(rig, client):
    (rig.workspace / ".git").mkdir()
    (rig.workspace / ".gitignore").write_text("".join(f"*.kind{n}\nbuilt{n}/\n" for n in range(200)))
    for package in range(1000):
        (folder := rig.workspace / f"package{package}").mkdir()
        for module in range(60):
            (folder / f"m{module}.py").touch()
    (folder / "src").mkdir()
    (folder / "src" / "needle.py").touch()
    found = client.ask("fuzzyFileSearch", query="needle", roots=[str(rig.workspace)])["files"]
    assert [file["path"] for file in found] == ["package999/src/needle.py"]


def test_read_file(rig, client):
    (rig.workspace / "note").write_bytes(b"hi")
    assert base64.b64decode(client.ask("fs/readFile", path=str(rig.workspace / "note"))["dataBase64"]) == b"hi"
