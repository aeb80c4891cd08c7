"""Addresses of HTTP resources."""

import base64
from collections.abc import Mapping
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

_PORTS = {"http": 80, "https": 443}
_AS_IT_IS = "%/:@!$&'()*+,;=?"  # In a path or a query.


class Url(NamedTuple):
    """Its path and query are percent-encoded, and its user and password are not."""

    scheme: str
    host: str
    port: int
    path: str
    query: str
    user: str
    password: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError, which never quotes the text, as that may hold a key."""
        try:
            parts = urlsplit(text.strip())
            host = (parts.hostname or "").encode("ascii" if parts.netloc.isascii() else "idna").decode()
            port = _PORTS[parts.scheme] if parts.port is None else parts.port
            path, query = quote(parts.path, _AS_IT_IS) or "/", quote(parts.query, _AS_IT_IS)
        except (ValueError, KeyError):
            raise ValueError("it is not an http:// or https:// URL") from None
        if parts.scheme not in _PORTS or not host or " " in host or not host.isprintable():
            raise ValueError("it is not an http:// or https:// URL with a host")
        return cls(parts.scheme, host, port, path, query, unquote(parts.username or ""), unquote(parts.password or ""))

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def shown(self) -> str:
        """Without the password and the query, which may hold a key."""
        return self.origin + self.path

    @property
    def params(self) -> list[tuple[str, str]]:
        return parse_qsl(self.query, keep_blank_values=True)

    @property
    def basic_credentials(self) -> str | None:
        """The `authorization` header that the user and password stand for."""
        if not (self.user or self.password):
            return None
        return "Basic " + base64.b64encode(f"{self.user}:{self.password}".encode()).decode()

    def at(self, path: str) -> Self:
        return self._replace(path=quote(path, _AS_IT_IS.rstrip("?")))

    def with_params(self, params: Mapping[str, str]) -> Self:
        if not params:
            return self
        kept = [(name, value) for name, value in self.params if name not in params]
        return self._replace(query=urlencode([*kept, *params.items()]))
