"""What the environment says of the way to a server: which certificates to trust, and which proxy to use."""

import contextlib
import ipaddress
import os
import ssl
import sys
from functools import cache

from appserver.support.http.messages import NeverConnected
from appserver.support.http.url import Url


@cache
def certificates() -> ssl.SSLContext:
    """Slow at first, so call it in a worker."""
    import httpcore2

    try:
        context = httpcore2.default_ssl_context()
        if extra := os.environ.get("CODEX_CA_CERTIFICATE"):
            context.load_verify_locations(extra)
    except OSError as error:
        advice = "check CODEX_CA_CERTIFICATE and SSL_CERT_FILE"
        raise NeverConnected(f"cannot load the certificates; {advice}: {error}") from None
    return context


def proxy_for(url: Url) -> str | None:
    named = {name.lower() for name in os.environ} & {f"{url.scheme}_proxy", "all_proxy"}
    if not named and sys.platform != "darwin":  # A Mac also has proxies in its system settings.
        return None
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    if named:
        exempt = urllib.request.proxy_bypass(f"{url.host}:{url.port}") or _in_ranges(url, proxies.get("no", ""))
    else:
        # A Mac's own programs never send loopback to its proxy. Its exceptions are names, which match with no port.
        loopback = url.host.rpartition(".")[2] == "localhost" or _in_ranges(url, "127.0.0.0/8,::1")
        exempt = loopback or urllib.request.proxy_bypass(url.host)
    if exempt:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _in_ranges(url: Url, exempt: str) -> bool:
    """The standard library knows names in NO_PROXY, but not ranges such as 10.0.0.0/8."""
    for entry in exempt.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
