"""The plugin's own threads. Their names tell them from an operator that a Python test has started in a thread."""

import threading
from collections.abc import Callable

THREAD_PREFIX = "opregress"


def in_background(name: str, work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=f"{THREAD_PREFIX}-{name}", daemon=True)
    thread.start()
    return thread
