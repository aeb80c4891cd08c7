"""What a thread does while its user is still typing."""

import threading

from tests.harness.vendors import chat, ok, on


class WatchedPages(dict):
    def __init__(self):
        self.asked = threading.Event()

    def get(self, path, missing):
        self.asked.set()
        return missing


def test_an_idle_thread_asks_about_its_model_and_sends_it_nothing(rig, serve):
    server = serve(lambda *_: chat())
    server.pages = WatchedPages()
    client, thread = on(rig, server, "chat")
    assert server.pages.asked.wait(rig.timeout) and not server.bodies
    ok(client.turn(thread, "hi"))
    assert server.paths.count("/v1/models") == 1 and len(server.bodies) == 1
