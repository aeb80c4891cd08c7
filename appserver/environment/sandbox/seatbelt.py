"""The macOS back end: a profile for the system's `sandbox-exec`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from appserver.environment.sandbox.plan import SandboxPlan
from appserver.support import globs
from appserver.support.process import Process

PROGRAM = "/usr/bin/sandbox-exec"  # Never from PATH. The system lets nobody change this folder.

# What any command needs. The services that would act for it outside the sandbox, such as `open`, stay closed.
# Java asks about the processor by writing `kern.grade_cputype`, and OpenMP (in torch) registers in shared memory.
# `(deny default)` leaves out the two fcntls, which change a file through a descriptor that is open only for reading.
_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow ipc-posix-sem)
(allow ipc-posix-shm-read-data ipc-posix-shm-write-create ipc-posix-shm-write-unlink
  (ipc-posix-name-regex #"^/__KMP_REGISTERED_LIB_[0-9]+$"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(deny system-fcntl (fcntl-command 80 110))
(allow mach-lookup
  (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership"))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow pseudo-tty)
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow file-read* file-write* (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys"))"""

# The service would read them for a command, whatever a profile hides. So they are open only where it hides nothing.
_PREFERENCES = """\
(allow user-preference-read)
(allow ipc-posix-shm-read* (ipc-posix-name-prefix "apple.cfprefs."))
(allow mach-lookup
  (global-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.cfprefsd.daemon")
  (local-name "com.apple.cfprefsd.agent"))"""

# Sockets, and the services that look names up and check certificates.
_NETWORK = """\
(allow network* system-socket)
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.trustd.agent"))"""


@dataclass(frozen=True)
class Seatbelt:
    """`sandbox-exec`, which applies a profile to itself and then becomes the command."""

    program: str

    @property
    def name(self) -> str:
        return "sandbox-exec"

    def remedy(self) -> str:
        return (
            "One sandbox cannot start inside another, so start appserver outside any that it runs in, "
            "or choose the `danger-full-access` sandbox."
        )

    async def open_loopback(self, held: ExitStack) -> Sequence[str]:
        """macOS has only the machine's own, which stays closed."""
        return ()

    def start(
        self, plan: SandboxPlan, argv: Sequence[str], workdir: str, env: dict[str, str], **options: Any
    ) -> Process:
        text, parameters = profile(plan)
        definitions = [f"-D{name}={value}" for name, value in parameters.items()]
        env = env | {"CODEX_SANDBOX": "seatbelt"} | ({} if plan.network else {"CODEX_SANDBOX_NETWORK_DISABLED": "1"})
        return Process([self.program, "-p", text, *definitions, "--", *argv], workdir, env, **options)


def profile(plan: SandboxPlan) -> tuple[str, dict[str, str]]:
    """The profile's text and its parameters. No path is in the text, so none can be taken for a rule. No I/O."""
    parameters = _Parameters()
    lines = [_BASE, *_grants(plan, parameters, "file-read*", ("read", "write"))]
    lines += _grants(plan, parameters, "file-write*", ("write",))
    # The last rule that matches decides, so these come after the grants.
    for pattern in plan.denied_globs:
        matches = parameters.filter("regex", globs.to_regex(pattern, any_case=True))
        lines.append(f"(deny file-read-data file-read-xattr file-write* {matches})")
    for path in (*plan.fixed_folders, *plan.fixed_links):
        lines.append(f"(deny file-write-unlink {parameters.filter('literal', path)})")
    if plan.network:
        lines.append(_NETWORK)
    if not plan.profile_hides:
        lines.append(_PREFERENCES)
    return "\n".join(lines), {name: value for value, name in parameters.names.items()}


class _Parameters:
    """Gives each path or pattern a name by which the profile refers to it."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    def filter(self, kind: str, value: str) -> str:
        name = self.names.setdefault(value, f"P{len(self.names)}")
        return f'({kind} (param "{name}"))'


def _grants(plan: SandboxPlan, parameters: _Parameters, operation: str, allowing: tuple[str, ...]) -> Iterator[str]:
    """For each path that allows the operation, a rule that covers all below it but the paths that do not."""
    # A compiled rule may have only 64 KiB, so the matches of a glob are left to that glob's own rule.
    by_glob = set(plan.matches)
    rules = {"/": "read"} | {path: how for path, how in plan.rules.items() if path not in by_glob}
    closed = [path for path, how in rules.items() if how not in allowing]
    for root in (path for path, how in rules.items() if how in allowing):
        filters = [parameters.filter("subpath", root)]
        for path in (path for path in closed if PurePath(path).is_relative_to(root)):
            filters.append(f"(require-not {parameters.filter('subpath', path)})")
            filters.append(f"(require-not {parameters.filter('regex', _in_any_case(path))})")
        yield f"(allow {operation} (require-all {' '.join(filters)}))"


def _in_any_case(path: str) -> str:
    """A name that does not exist yet reaches the sandbox as the command spelt it, and `.GIT` would become `.git`."""
    folder, name = os.path.split(path)
    return f"^{globs.quote(folder.rstrip('/'))}/{globs.quote(name, any_case=True)}(/.*)?$"
