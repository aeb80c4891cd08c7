"""What `appserver doctor` reports."""

from typing import Literal, NamedTuple

Severity = Literal["ok", "warning", "fault"]


class Finding(NamedTuple):
    """The result of one check. Unless it is `ok`, it has a remedy."""

    subject: str
    level: Severity
    message: str
    remedy: str | None = None
