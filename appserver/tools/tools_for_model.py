"""Which tools suit a model."""

from appserver.tools.call import Configured


def is_short(host: Configured) -> bool:
    """Whether it gets only the few tools and parameters that it cannot work without, in few words."""
    chosen = host.config.values.tool_set
    return host.provider.abilities(host.settings.model).small if chosen == "auto" else chosen == "short"


def is_openai(host: Configured) -> bool:
    """OpenAI's models were trained with the whole list, and so get it whether or not all of it can work."""
    return host.provider.abilities(host.settings.model).openai


def uses_patches(host: Configured) -> bool:
    chosen = host.config.values.edit_tools
    return is_openai(host) if chosen == "auto" else chosen == "patch"
