"""The plugin's own threads, and short waits for things that cannot be watched."""

import operator
import threading
from collections.abc import Callable

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_exponential

THREAD_PREFIX = "opregress"


def in_background(name: str, work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=f"{THREAD_PREFIX}-{name}", daemon=True)
    thread.start()
    return thread


def wait_until(is_done: Callable[[], object], seconds: float, longest_pause: float = 0.1) -> bool:
    """Ask often at first, then less often. False if time ran out."""
    retrying = Retrying(
        retry=retry_if_result(operator.not_),
        wait=wait_exponential(multiplier=0.004, exp_base=1.4, max=longest_pause),
        stop=stop_after_delay(seconds),
        retry_error_callback=lambda _: False,
    )
    return bool(retrying(is_done))
