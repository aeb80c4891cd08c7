"""The stored threads, for the commands that only read them."""

from appserver.config.home import find_home
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import Thread
from appserver.rollout.layout import current_files, find_files
from appserver.rollout.opening import StoredRollout
from appserver.rollout.store import Store
from appserver.rollout.summary import summarize


def open_store() -> Store:
    return Store(find_home())


def find_thread(store: Store, given: str) -> StoredRollout:
    """By its id, by any part of the id that is its alone, or by its name."""
    files = current_files(find_files(store.home))
    found = [thread_id for thread_id in files if given and given in thread_id]
    found = found or [
        thread_id for thread_id, name in store.names.all().items() if name == given and thread_id in files
    ]
    if len(found) != 1:
        raise RpcError(f"{len(found) or 'no'} threads match `{given}`; `appserver threads` lists them")
    return store.read(files[found[0]])


def describe(store: Store, rollout: StoredRollout) -> Thread:
    thread = summarize(rollout).thread
    return thread | {"name": store.names.all().get(thread["id"], thread["name"])}
