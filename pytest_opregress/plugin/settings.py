"""The options, parsed and checked."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import pytest

from pytest_opregress.errors import HarnessError
from pytest_opregress.scenario.quantities import VersionRange
from pytest_opregress.text import printable
from pytest_opregress.tools.programs import Programs
from pytest_opregress.tools.versions import DEFAULT, Version


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise pytest.UsageError(printable(str(error))) from None


class Settings:
    def __init__(self, config: pytest.Config, programs: Programs) -> None:
        self._config, self._programs = config, programs
        self._problems: list[str] = []
        self.backend: str = config.getoption("cluster_backend")
        self.variants: list[str] = config.getoption("scenario_variant")
        self.variables = self._pairs("--scenario-var", "KEY=VALUE")
        self.images = self._pairs("--scenario-image", "NAME=REF")
        self.versions = list(dict.fromkeys(self._versions()))
        self.shard = self._shard()
        self.audit: str | None = config.getoption("audit_operator")
        self.kind_image: str | None = config.getoption("kind_image", None) if self.backend == "kind" else None
        self._check_together()
        if self._problems:
            raise pytest.UsageError(printable("\n".join(self._problems)))

    def _pairs(self, option: str, form: str) -> dict[str, str]:
        pairs = {}
        for text in self._config.getoption(option):
            key, equals, value = text.partition("=")
            is_bad_image = option == "--scenario-image" and not re.fullmatch(r"\w\S*", value)
            if not key or not equals or is_bad_image:
                self._problems.append(f"{option}: write {form}, not {text!r}")
            pairs[key] = value
        return pairs

    def _versions(self) -> Iterator[Version]:
        for text in self._config.getoption("cluster_version"):
            try:
                yield Version.parse(text)
            except ValueError as error:
                self._problems.append(f"--cluster-version: {error}")

    def _shard(self) -> tuple[int, int] | None:
        if (text := self._config.getoption("scenario_shard")) is None:
            return None
        match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
        if match and 1 <= int(match[1]) <= int(match[2]):
            return int(match[1]), int(match[2])
        self._problems.append(f"--scenario-shard: write I/N with I from 1 to N, like 2/3, not {text!r}")
        return None

    def _check_together(self) -> None:
        if self.images and self.backend != "kind":
            self._problems.append("--scenario-image: no image runs on the embedded backend; add --cluster-backend kind")
        if self.audit is not None and (self._config.getoption("scenario") or self.variants):
            self._problems.append("--audit-operator runs its own scenarios: drop --scenario; choose shapes with -k")
        if self.audit == "":
            self._problems.append("--audit-operator needs a path: write --audit-operator=PATH")
        for key in {"variant", "python"} & self.variables.keys():
            self._problems.append(f"--scenario-var: {key} is built in; choose a variant with --scenario-variant")
        if (fixed := self._image_version) and any(version.minor != fixed.minor for version in self.versions):
            self._problems.append(
                f"--kind-image holds Kubernetes {fixed}: drop it, or name only that --cluster-version"
            )

    @cached_property
    def _image_version(self) -> Version | None:
        found = re.search(r":v?(1\.\d+)", self.kind_image or "")
        try:
            return Version.parse(found[1]) if found else None
        except ValueError as error:
            self._problems.append(f"--kind-image: {error}")
            return None

    @cached_property
    def default_version(self) -> Version:
        supplied = self._programs.supplied_version() if self.backend == "embedded" else None
        return self._image_version or supplied or DEFAULT

    def versions_for(self, needed: VersionRange) -> list[Version]:
        """One that is outside the range is for a test that will be skipped."""
        return self.versions or [self._image_version or needed.choose(self.default_version)]

    def rerun(self, selection: list[str], version: Version, needed: VersionRange, variables: set[str]) -> str:
        """The command for one test, with the options that shaped it."""
        words = ["pytest", *selection]
        words += [f"--cluster-version={version}"] if self.versions or version != needed.choose(DEFAULT) else []
        words += [f"--scenario-var={key}={value}" for key, value in self.variables.items() if key in variables]
        words += [f"--scenario-image={name}={image}" for name, image in self.images.items()]
        if self.backend == "kind":
            words.append("--cluster-backend=kind")
            for option in ("--kind-image", "--kind-bin", "--kind-kubectl-bin"):
                words += [f"{option}={value}"] if (value := self._config.getoption(option, None)) else []
        return shlex.join(words)

    def describe(self) -> str:
        versions = ", ".join(map(str, self.versions)) or f"{self.default_version} (default)"
        programs = self._programs.supplied or self._programs.cache
        return f"opregress: backend {self.backend}, Kubernetes {versions}, programs in {programs}"


def why_skipped(version: Version, needed: VersionRange) -> str | None:
    return None if needed.allows(version) else f"needs Kubernetes {needed.text}, not {version}"
