"""The options, parsed and checked."""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import get_args

import pytest

from pytest_opregress.audit.request import AuditRequest, users_path
from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.plugin import defaults
from pytest_opregress.plugin.backends import BACKENDS
from pytest_opregress.plugin.options import NEED_AN_AUDIT, arguments_for_test, wants_evidence
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import DEFAULT, Version
from pytest_opregress.scenario.cluster import Profile
from pytest_opregress.scenario.fields import VersionRange, parse_timeout
from pytest_opregress.scenario.loader import BUILT_IN_VARS
from pytest_opregress.text import printable

AUDIT_VARS = ("namespace", "values")


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise pytest.UsageError(printable(str(error))) from None


class Settings:
    """The command line, as values. The `PluginState` holds it. A mistake in it raises UsageError."""

    def __init__(self, config: pytest.Config, programs: Programs) -> None:
        self._config, self._programs = config, programs
        self._problems: list[str] = []
        self.backend: str = config.getoption("cluster_backend") or defaults.ini_backend(config)
        self.variants: list[str] = config.getoption("scenario_variant")
        self.variables = self._pairs("--scenario-var", "KEY=VALUE")
        self.images = self._pairs("--scenario-image", "NAME=REF")
        self.versions = list(dict.fromkeys(self._versions()))
        self.shard = self._shard()
        self.quiet = self._quiet()
        self.audit = audit_request(config, self.variables)
        self.backend_options = BACKENDS[self.backend](config, programs)
        self._check_together()
        if self._problems:
            raise pytest.UsageError(printable("\n".join(self._problems)))
        if not self.versions and not self.backend_options.fixed_version:  # A fixed version overrides the ini file.
            self.versions = list(dict.fromkeys(defaults.ini_versions(config)))

    def _pairs(self, option: str, form: str) -> dict[str, str]:
        pairs = {}
        for text in self._config.getoption(option):
            key, equals, value = text.partition("=")
            is_bad_image = option == "--scenario-image" and not re.fullmatch(r"\w\S*", value)
            if not key or not equals or is_bad_image:
                shown = "" if option == "--scenario-var" else f", not {text!r}"  # A var may be a password.
                self._problems.append(f"{option}: write {form}{shown}")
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

    def _quiet(self) -> float | None:
        text = self._config.getoption("scenario_quiet")
        try:
            return None if text is None else parse_timeout(text)
        except ValueError as error:
            self._problems.append(f"--scenario-quiet: {error}")
            return None

    def _check_together(self) -> None:
        self._problems += audit_problems(self._config, self.variables)
        for key in self.variables.keys() & BUILT_IN_VARS:
            self._problems.append(f"--scenario-var: {key} is built in; choose a variant with --scenario-variant")
        if self._config.getoption("cluster_reuse") and not self.backend_options.can_reuse:
            self._problems.append(f"--cluster-reuse keeps embedded control planes only: drop it for {self.backend}")
        if self._config.getoption("scenario_evidence_all") and not wants_evidence(self._config):
            self._problems.append("--scenario-evidence-all needs --scenario-evidence=DIR or --alluredir=DIR: add one")
        self._problems += self.backend_options.stray_options()
        self._problems += self.backend_options.problems(self.versions)

    @cached_property
    def default_version(self) -> Version:
        return self.backend_options.default_version()

    def versions_for(self, needed: VersionRange) -> list[Version]:
        """Return the versions to make tests for. A test whose version is outside `needed` is skipped later."""
        return self.versions or [self.backend_options.fixed_version or needed.choose(self.default_version)]

    def rerun(self, selection: list[str], version: Version, needed: VersionRange, variables: Collection[str]) -> str:
        """Return the command that runs one test again, with the options that shaped it."""
        words = ["pytest", *arguments_for_test(selection[0]), *selection[1:]]
        if self.versions or version != needed.choose(DEFAULT):
            words.append(f"--cluster-version={version}")
        words += [f"--scenario-var={key}={value}" for key, value in self.variables.items() if key in variables]
        words += [f"--scenario-image={name}={image}" for name, image in self.images.items()]
        if self.quiet:
            words.append(f"--scenario-quiet={self.quiet:g}s")
        ini_backend = self._config.getini("cluster_backend")
        if self.backend == defaults.DEFAULT_BACKEND and ini_backend not in ("", self.backend):
            words.append(f"--cluster-backend={self.backend}")
        return shlex.join([*words, *self.backend_options.rerun_words()])

    @property
    def first_version(self) -> Version:
        return self.versions[0] if self.versions else self.default_version

    def describe(self) -> str:
        versions = ", ".join(map(str, self.versions)) or f"{self.default_version} (default)"
        programs = self._programs.supplied or self._programs.cache
        cluster = f" ({self.backend_options.cluster})" if self.backend_options.cluster else ""
        return f"opregress: backend {self.backend}{cluster}, Kubernetes {versions}, programs in {programs}"


def why_skipped(version: Version, needed: VersionRange) -> str | None:
    return None if needed.allows(version) else f"needs Kubernetes {needed.text}, not {version}"


def audit_request(config: pytest.Config, variables: dict[str, str]) -> AuditRequest | None:
    option = config.getoption
    if not option("audit_operator"):
        return None
    values = [text.removeprefix("values=") for text in option("scenario_var") if text.startswith("values=")]
    return AuditRequest(
        operators=option("audit_operator"),
        values=list(filter(None, values)),
        namespace=variables.get("namespace"),
        samples=option("audit_sample"),
        images=option("audit_images"),
        binary=option("audit_binary"),
        command=option("audit_command"),
        profile=option("audit_profile"),
        export=option("audit_export"),
        upgrade_from=option("audit_upgrade_from"),
        is_strict=option("audit_strict"),
        baseline=option("audit_baseline"),
        updates_baseline=option("audit_baseline_update"),
    )


def audit_problems(config: pytest.Config, variables: dict[str, str]) -> Iterator[str]:
    option = config.getoption
    for name in ("audit_operator", *NEED_AN_AUDIT):
        value, spelled = option(name), "--" + name.replace("_", "-")
        if (isinstance(value, str) and not value.strip()) or (isinstance(value, list) and "" in value):
            form = {"audit_profile": "NAME", "audit_command": "COMMAND"}.get(name, "PATH")
            yield f"{spelled} needs a {form.lower()}: write {spelled}={form}"
        elif value and not option("audit_operator"):
            yield f"{spelled} is for an audit: add --audit-operator=PATH"
    if not option("audit_operator"):
        return
    if option("scenario") or option("scenario_variant"):
        yield "--audit-operator runs its own scenarios: drop --scenario; choose shapes with -k"
    if option("scenario_pause"):
        yield "--scenario-pause: an audit goes on to the next shape at once: use --keep-cluster, or --audit-export"
    for name in sorted(variables.keys() - set(AUDIT_VARS)):
        yield f"--scenario-var: the audit has no var {name!r}: {suggest(name, AUDIT_VARS)}"
    for name in ("sample", "command"):
        if option(f"audit_{name}") and not (option("audit_images") or option("audit_binary")):
            yield f"--audit-{name}: no operator would act on it: add --audit-images=pull, or --audit-binary=PATH"
    if (profile := option("audit_profile")) and profile not in get_args(Profile):
        yield f"--audit-profile: there is no profile {profile!r}: {suggest(profile, get_args(Profile))}"
    if option("audit_baseline_update") and not option("audit_baseline"):
        yield "--audit-baseline-update needs a file to write: add --audit-baseline=FILE"
    inputs = [*option("audit_operator"), *option("audit_sample"), option("audit_baseline"), option("audit_images")]
    inputs += [
        option("audit_binary"),
        option("audit_upgrade_from"),
        *(text.partition("=")[2] for text in option("scenario_var")),
    ]
    for name in ("audit_sarif", "scenario_report", "scenario_markdown"):
        if option(name) and users_path(option(name)) in map(users_path, filter(None, inputs)):
            yield f"--{name.replace('_', '-')} would write over {option(name)}, which is read: name another file"
