"""`TARGET CORPUS [FLAGS]` fuzzes one target, with libFuzzer's flags. Without arguments, it lists the targets."""

import contextlib
import sys
from pathlib import Path

import atheris

from scripts.fuzz_targets.inputs import TARGETS

with atheris.instrument_imports(include=["appserver"]) if sys.argv[1:] else contextlib.nullcontext():
    from scripts.fuzz_targets import config, executor, providers, storage, terminal, tools, wire  # noqa: F401

if not sys.argv[1:]:
    print(*TARGETS)
    sys.exit()

target = TARGETS[sys.argv.pop(1)]
if (corpus := Path(sys.argv[1])).is_dir():
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed.encode())
atheris.Setup([*sys.argv, "-len_control=10"], target.run)  # Inputs grow slowly by default, for far faster targets.
atheris.Fuzz()
