"""Durations, counts and version ranges."""

import operator
import re
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_opregress.tools.versions import NEWEST, OLDEST, TESTED_PATCHES, Version

_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h) ?")
_COMPARISONS = {"": operator.eq, "=": operator.eq, "==": operator.eq, ">=": operator.ge}
_COMPARISONS |= {"<=": operator.le, ">": operator.gt, "<": operator.lt}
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
    def is_zero(self) -> bool:
        return self.allows(0) and not self.allows(1)

    def __str__(self) -> str:
        return f"{self.sign}{self.number}"


@dataclass(frozen=True)
class VersionRange:
    """A range of minor versions: `<=1.25` and `1.25` both take in every 1.25.x."""

    text: str
    minors: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> "VersionRange":
        clauses = []
        for clause in text.split(","):
            match = re.fullmatch(r"(>=|<=|==|!=|=|>|<|)\s*v?(1\.[0-9]{1,3})(\.([0-9]+|x|\*))?", clause.strip())
            if not match:
                raise ValueError(f'{text!r} is not a version range: write it like "1.30" or ">=1.25,<1.33"')
            if match[3] and match[1] not in ("", "=", "==") and match[3] != ".0":
                raise ValueError(f"a range compares minor versions: write {match[1]}{match[2]}")
            clauses.append(("==" if match[1] in ("", "=") else match[1]) + match[2])
        try:
            allowed = SpecifierSet(",".join(clauses))
        except InvalidSpecifier as error:
            raise ValueError(str(error)) from None
        minors = tuple(minor for minor in range(OLDEST, NEWEST + 1) if f"1.{minor}" in allowed)
        if not minors:
            raise ValueError(f"no known Kubernetes version fits {text!r}: choose from 1.{OLDEST} to 1.{NEWEST}")
        return cls(text, minors)

    def allows(self, version: Version) -> bool:
        return version.minor in self.minors

    def choose(self, preferred: Version) -> Version:
        if self.allows(preferred):
            return preferred
        return Version(max(self.minors, key=lambda minor: (minor in TESTED_PATCHES, minor)))
