"""Short waits for things that cannot be watched."""

import time
from collections.abc import Callable


def wait_until(is_done: Callable[[], object], seconds: float, longest_pause: float = 0.1) -> bool:
    """Ask often at first, then less often. False if time ran out."""
    deadline, pause = time.monotonic() + seconds, 0.004
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 1.4, longest_pause)
    return True
