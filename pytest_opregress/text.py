"""Shortening text, and making it safe to show."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def clip(text: str, most: int) -> str:
    """Cut between words. Redaction looks for the rest of a Secret's value before the ellipsis."""
    if len(text) <= most:
        return text
    last_break = max(text.rfind(separator, 0, most + 1) for separator in ' \n"')
    return text[: last_break + 1].rstrip() + " ..."


def last_lines(text: str, count: int) -> str:
    lines = text.rstrip().rsplit("\n", count)[-count:]
    return "\n".join(clip(line, 1000) for line in lines)


def printable(text: str) -> str:
    """Escapes control characters, so that a log cannot drive the terminal or break XML."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
