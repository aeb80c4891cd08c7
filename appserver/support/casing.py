"""Python, rollouts and config files spell in snake case what the wire spells in camel case."""

import re
from functools import lru_cache

from appserver.support.jsons import Json


@lru_cache(512)
def snake(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


@lru_cache(512)
def camel(name: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), name)


def snake_keys(table: Json) -> Json:
    return {snake(key): value for key, value in table.items()}


def camel_keys(table: Json) -> Json:
    return {camel(key): value for key, value in table.items()}
