"""Durations, counts and version ranges."""

import operator
import re
from dataclasses import dataclass

from pytest_opregress.programs.versions import NEWEST_TESTED, OLDEST, Version

_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h) ?")
_COMPARISONS = {"": operator.eq, "=": operator.eq, "==": operator.eq, ">=": operator.ge}
_COMPARISONS |= {"<=": operator.le, ">": operator.gt, "<": operator.lt, "!=": operator.ne}
LONGEST_SECONDS = 24 * 3600


def parse_duration(text: str) -> float:
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART.pattern}){{1,4}}", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise ValueError(f"{text!r} is not a duration: write it like 45, 45s, 500ms, 2m or 1m30s")
    if seconds > LONGEST_SECONDS:
        raise ValueError(f"{text!r} is over the limit of 24h: shorten it")
    return seconds


@dataclass(frozen=True)
class Count:
    sign: str
    number: int

    @classmethod
    def parse(cls, text: str) -> "Count":
        match = re.fullmatch(r"(>=|<=|==|=|>|<|)\s*([0-9]{1,9})", text.strip())
        if not match or (match[1], int(match[2])) == ("<", 0):
            raise ValueError(f'{text!r} is not a count: write it like 3 or ">=2"')
        return cls(match[1], int(match[2]))

    def allows(self, count: int) -> bool:
        return bool(_COMPARISONS[self.sign](count, self.number))

    @property
    def has_upper_limit(self) -> bool:
        return not self.sign.startswith(">")

    def is_exceeded_by(self, count: int) -> bool:
        return not self.allows(count) and count >= self.number and self.has_upper_limit

    @property
    def is_zero(self) -> bool:
        return self.allows(0) and not self.allows(1)

    def __str__(self) -> str:
        return f"{self.sign}{self.number}"


@dataclass(frozen=True)
class VersionRange:
    """A range of minor versions: `<=1.25` and `1.25` both take in every 1.25.x."""

    text: str
    clauses: tuple[tuple[str, int], ...]  # each a sign and a minor version

    @classmethod
    def parse(cls, text: str) -> "VersionRange":
        clauses = []
        for clause in text.split(","):
            match = re.fullmatch(r"(>=|<=|==|!=|=|>|<|)\s*v?(1\.[0-9]{1,3})(\.([0-9]+|x|\*))?", clause.strip())
            if not match:
                raise ValueError(f'{text!r} is not a version range: write it like "1.30" or ">=1.25,<1.33"')
            if match[3] and match[1] not in ("", "=", "==") and match[3] != ".0":
                raise ValueError(f"a range compares minor versions: write {match[1]}{match[2]}")
            clauses.append((match[1], int(match[2].removeprefix("1."))))
        if not (parsed := cls(text, tuple(clauses))).minors:
            raise ValueError(f"no Kubernetes version fits {text!r}: choose 1.{OLDEST} or later")
        return parsed

    @property
    def minors(self) -> tuple[int, ...]:
        """Those that fit. If it has no upper limit, they end just after the last that is tested or named."""
        last = max(NEWEST_TESTED, *(minor for _, minor in self.clauses)) + 1
        return tuple(minor for minor in range(OLDEST, last + 1) if self.allows(Version(minor)))

    def allows(self, version: Version) -> bool:
        return all(_COMPARISONS[sign](version.minor, minor) for sign, minor in self.clauses)

    def choose(self, preferred: Version) -> Version:
        if self.allows(preferred):
            return preferred
        known = [Version(minor) for minor in self.minors if minor <= NEWEST_TESTED]
        # Of later versions, the first is the likeliest to have been released.
        return max(known, key=lambda version: (version.is_tested, version.minor), default=Version(self.minors[0]))
