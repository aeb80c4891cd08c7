"""`apply_patch` as a program, for a script that does more than patch. The script's own sandbox confines it."""

import os
import sys

from appserver.tools.call import ToolError
from appserver.tools.patch import changes

if __name__ == "__main__":
    try:
        text = os.fsencode(sys.argv[1]) if sys.argv[1:] else sys.stdin.buffer.read()
        planned = changes.plan(changes.intents_of(text.decode()), os.getcwd(), lambda path: True)
        changes.apply(planned)
    except (ToolError, UnicodeDecodeError) as error:
        sys.exit(str(error))
    print(changes.summary(planned), end="")
