"""The stored threads, for the commands that only read them."""

import sys

from appserver.config.home import find_home
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import WireThread
from appserver.rollout.summary import summarize
from appserver.store.files.layout import current_files, find_files
from appserver.store.files.names import give_name
from appserver.store.files.store import Store
from appserver.store.files.stored_rollout import StoredRollout
from appserver.support.text import printable

SHOWN = 10


def open_store() -> Store:
    return Store(find_home())


def matching_id(store: Store, given: str) -> str | None:
    """By its id, by its name, or by any part of the id that is its alone."""
    ids = current_files(find_files(store.home)).keys()
    named = [thread_id for thread_id, name in store.names.all().items() if name == given and thread_id in ids]
    partly = [thread_id for thread_id in ids if given and given.lower() in thread_id]
    found = [given] if given in ids else named or partly
    if len(found) > 1:
        newest = "".join(f"\n  {thread_id}" for thread_id in sorted(found, reverse=True)[:SHOWN])
        more = "\n  …" if len(found) > SHOWN else ""
        raise RpcError(f"{len(found)} threads match `{given}`:{newest}{more}")
    return found[0] if found else None


def find_thread(store: Store, given: str) -> StoredRollout:
    thread_id = matching_id(store, given)
    if not (file := thread_id and store.find(thread_id)):
        raise RpcError(f"no thread in {store.home} matches `{given}`; `appserver threads` lists them")
    rollout = store.read(file)
    if rollout.warning:
        print(f"appserver: {printable(rollout.warning)}", file=sys.stderr)
    return rollout


def describe(store: Store, rollout: StoredRollout) -> WireThread:
    thread = summarize(rollout).thread
    give_name(thread, store.names.all())
    return thread
