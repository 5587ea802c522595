"""Answers a request for a container's log, with the options of `kubectl logs`."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime

from pytest_opregress.kubelet.container import Container
from pytest_opregress.results.record import Output, TimedLine, lines_of

FOLLOW_SECONDS = 0.1


class NoLog(Exception):
    """The message is the kubelet's answer."""


class LogRequest:
    """The log of one run of a container. A line's time is when the plugin read it, a moment after it was printed."""

    def __init__(self, container: Container, read: Callable[[], list[Output]], query: Mapping[str, str]) -> None:
        """`read` gives the output of all the container's runs. Raises NoLog."""
        self._container, self._read, self._query = container, read, query
        starts, name = container.start_times, container.spec["name"]
        if not container.has_program:
            raise NoLog("this container has no process: give its image `files`, `pull`, `archive` or `run`")
        # While a container waits to be restarted, its last run counts as the previous one too.
        is_earlier = self._is_set("previous") and "waiting" not in container.state
        if self._is_set("previous") and len(starts) < 1 + is_earlier:
            raise NoLog(f'previous terminated container "{name}" not found')
        if not starts:
            raise NoLog(f'container "{name}" is waiting to start: {container.state["waiting"]["reason"]}')
        self._start = starts[0] if is_earlier else starts[-1]
        self._to_wall_clock = time.time() - time.monotonic()

    def chunks(self) -> Iterator[bytes]:
        """With `follow`, this lasts as long as the run does."""
        room = int(self._query.get("limitBytes", 2**62))
        for lines in self._batches():
            data = "".join(map(self._format, lines)).encode()[:room]
            room -= len(data)
            yield data
            if not room:
                return

    def _batches(self) -> Iterator[list[TimedLine]]:
        last, unfinished, tail = self._start, list[TimedLine](), self._query.get("tailLines")
        since = self._since()
        while True:
            container = self._container
            goes_on = self._is_set("follow") and container.start_times[-1] == self._start and container.is_alive
            container.pass_on_output()
            pieces = self._read()
            end = min((start for start in container.start_times if start > self._start), default=math.inf)
            pieces = [piece for piece in pieces if last < piece.time < end]
            last = pieces[-1].time if pieces else last
            lines = lines_of([*unfinished, *((piece.time, piece.text) for piece in pieces)])
            unfinished = [lines.pop()] if goes_on and lines and not lines[-1][1].endswith("\n") else []
            if tail is not None:
                lines, tail = lines[max(0, len(lines) - int(tail)) :], None
            yield [line for line in lines if line[0] >= since]
            if not goes_on:
                return
            time.sleep(FOLLOW_SECONDS)

    def _since(self) -> float:
        if text := self._query.get("sinceTime"):
            return datetime.fromisoformat(text).timestamp() - self._to_wall_clock
        return time.monotonic() - float(self._query.get("sinceSeconds", math.inf))

    def _format(self, line: TimedLine) -> str:
        if not self._is_set("timestamps"):
            return line[1]
        return f"{datetime.fromtimestamp(line[0] + self._to_wall_clock, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {line[1]}"

    def _is_set(self, option: str) -> bool:
        return self._query.get(option) == "true"
