"""Review what a repository has not committed, and exit with 1 if any finding is serious.

python examples/review.py [FOLDER]
"""

import asyncio
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from appserver.client import connect


class Finding(BaseModel):
    path: str
    line: int
    severity: Literal["serious", "minor"]
    problem: str = Field(description="What goes wrong, and for which input.")


class Review(BaseModel):
    findings: list[Finding]


def changes(folder: Path, context_lines: int = 3) -> str:
    """Returns the uncommitted changes to tracked files, as a diff."""
    command = ["git", "diff", f"--unified={context_lines}", "HEAD"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


async def main(folder: Path) -> int:
    async with connect() as client:
        thread = await client.start(
            instructions="You review code. Report faults, not matters of taste.",
            tools=[partial(changes, folder)],
            cwd=folder,
            sandbox="read-only",
            approval_policy="never",
        )
        result = await thread.run("Review the uncommitted changes.", output=Review, max_requests=30)
    if result.output is None:
        sys.exit("the review was interrupted")

    findings = result.output.findings
    for finding in findings:
        print(f"{finding.path}:{finding.line}: {finding.severity}: {finding.problem}")
    cost = result.usage.cost_usd
    print(f"{result.usage.total_tokens} tokens,", "price unknown" if cost is None else f"${cost:.4f}", file=sys.stderr)
    return int(any(finding.severity == "serious" for finding in findings))


if __name__ == "__main__":
    sys.exit(asyncio.run(main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))))
