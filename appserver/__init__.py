"""A drop-in for `codex app-server`. The only public Python interface is `appserver.client`."""

__version__ = "0.1.0"

# Clients gate on the first version that they find in a string, so the protocol level always comes first.
PROTOCOL_VERSION = "0.173.0"
VERSION_LINE = f"appserver (codex-cli {PROTOCOL_VERSION} compatible) {__version__}"
USER_AGENT = f"appserver/{PROTOCOL_VERSION} (codex-cli compatible; release {__version__})"
