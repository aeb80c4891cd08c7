"""`apply_patch` as a program, for a script that does more than patch. The script's own sandbox confines it."""

import os
import sys

from appserver.environment import files
from appserver.tools.call import ToolError
from appserver.tools.patch import changes, report

if __name__ == "__main__":
    try:
        text = os.fsencode(sys.argv[1]) if sys.argv[1:] else sys.stdin.buffer.read()
        intents = changes.intents_of(text.decode())
        here = os.getcwd()  # noqa: TID251  It is a program of its own.
        planned = changes.plan(intents, files.read(changes.paths_of(intents), None, here), lambda file: True)
        files.write([edit for change in planned for edit in change.edits])
    except (ToolError, OSError, UnicodeDecodeError) as error:
        sys.exit(str(error))
    print(report.report(planned), end="")
