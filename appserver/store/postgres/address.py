"""The store's URL. It holds a password, so no error repeats it."""

import re

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from appserver.protocol.errors import RpcError

# The URL may say otherwise. With these, a link that has gone silent breaks in time for a retry.
DEFAULTS = {
    "fallback_application_name": "appserver",
    "connect_timeout": "3",
    "tcp_user_timeout": "3000",
    "keepalives_idle": "30",
}
# An `@` anywhere else is the end of a password that libpq would take, in part, for the host or the database.
WELL_FORMED = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?", re.DOTALL)
INVALID = "the store's URL is not a valid postgresql:// URL. Percent-encode any `@`, `/`, `%` or space in its password"


class Address:
    """Where the database is: `conninfo` to connect with, and `name` to show."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url) if WELL_FORMED.fullmatch(url) else None
        except (ProgrammingError, UnicodeError):
            given = None
        if given is None or not re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
            raise RpcError(INVALID)
        self.conninfo = make_conninfo("", **{**DEFAULTS, **given, "client_encoding": "UTF8"})
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"{given.get('host', '')}{port}/{given.get('dbname', '')}"
