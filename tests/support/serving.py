"""The translation server, on a loopback port of its own."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from minitf_hub.apps import server


@contextmanager
def serving(*translators, api_key=None, origins=()):
    running = uvicorn.Server(uvicorn.Config(server.make_app(translators, api_key, origins), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            running.should_exit = True
            thread.join()


def post(address, path="/translate", **request):
    return httpx.post(address + path, trust_env=False, timeout=60, **request)
