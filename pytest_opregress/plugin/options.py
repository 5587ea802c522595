"""The command line."""

import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

import pytest

FIXTURE = "operator_cluster"
COMMANDS = ("scenario_init", "scenario_list", "scenario_check", "cluster_fetch", "cluster_stop")  # They run no test.
NEED_AN_AUDIT = (
    *("audit_baseline", "audit_baseline_update", "audit_sarif", "audit_upgrade_from", "audit_images", "audit_sample"),
    *("audit_export", "audit_binary", "audit_profile", "audit_command"),
)
# Any of these options activates the plugin from the start of the run.
_ACTIVATING = (
    *("scenario", "scenario_variant", "scenario_var", "scenario_image", "scenario_list", "scenario_check"),
    *("scenario_shard", "scenario_quiet", "cluster_version", "cluster_fetch", "audit_operator"),
    "scenario_evidence_all",
    *NEED_AN_AUDIT,
    *("cluster_kubeconfig", "cluster_context", "cluster_allow_disruption"),
)


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("opregress", "Kubernetes operator regression scenarios")

    def repeatable(name: str, metavar: str, text: str) -> None:
        group.addoption(name, action="append", default=[], metavar=metavar, help=f"{text} Repeatable.")

    repeatable("--scenario", "NAME", "Run only this scenario: a name, a glob or a path.")
    repeatable("--scenario-variant", "NAME", "Run only this variant.")
    repeatable("--scenario-var", "KEY=VALUE", "Set a var. Paths are relative to the working directory.")
    repeatable("--scenario-image", "NAME=REF", "Put this image in the named one's place.")
    group.addoption("--scenario-quiet", metavar="10s", help="How long programs must do nothing to be at rest.")
    group.addoption(
        "--scenario-init",
        nargs="?",
        const="scenarios",
        metavar="DIR",
        help="Write a first scenario for the project here into DIR (default: scenarios), and exit.",
    )
    group.addoption("--scenario-list", action="store_true", help="List the scenarios, and exit.")
    group.addoption("--scenario-check", action="store_true", help="Validate the scenario files, and exit.")
    group.addoption("--scenario-report", metavar="FILE", help="Write the results as JSON.")
    group.addoption("--scenario-markdown", metavar="FILE", help="Append a summary, as to $GITHUB_STEP_SUMMARY.")
    group.addoption("--scenario-evidence", metavar="DIR", help="Save evidence of failures and reproductions.")
    group.addoption("--scenario-evidence-all", action="store_true", help="Save evidence of passing tests too.")
    group.addoption("--scenario-follow", action="store_true", help="Print each test's timeline as it happens.")
    group.addoption("--scenario-pause", action="store_true", help="On a failure, keep the cluster up until Enter.")
    group.addoption("--scenario-shard", metavar="I/N", help="Run only the I-th of N parts of the tests.")
    group.addoption(
        "--cluster-backend",
        choices=("embedded", "kind", "existing"),
        help="embedded (default) needs no Docker; kind runs real containers; existing is a cluster of your own.",
    )
    repeatable("--cluster-version", "1.34", "Run each test on this Kubernetes version.")
    group.addoption("--cluster-kubeconfig", metavar="FILE", help="The kubeconfig of the existing cluster.")
    group.addoption("--cluster-context", metavar="NAME", help="Its context, if the file has several.")
    group.addoption("--cluster-allow-disruption", action="store_true", help="Let steps change and drain its nodes.")
    group.addoption("--cluster-fetch", action="store_true", help="Fill the program cache for offline use, and exit.")
    group.addoption("--cluster-reuse", action="store_true", help="Keep the embedded control plane for the next run.")
    group.addoption("--cluster-stop", action="store_true", help="Stop the control planes that were kept so, and exit.")
    repeatable("--audit-operator", "PATH", "Install this operator on each built-in cluster shape; prerequisites first.")
    group.addoption("--audit-strict", action="store_true", help="Let the audit's advisory findings fail too.")
    group.addoption("--audit-baseline", metavar="FILE", help="Accept the findings in this file, and fail on any other.")
    group.addoption("--audit-baseline-update", action="store_true", help="Write that file, keeping its reasons.")
    group.addoption("--audit-sarif", metavar="FILE", help="Write the audit's findings as SARIF.")
    group.addoption("--audit-upgrade-from", metavar="PATH_OR_REF", help="Also upgrade from this release.")
    group.addoption("--audit-images", metavar="pull|FILE", help="Run the operator, and judge its operands too.")
    group.addoption("--audit-binary", metavar="PATH", help="Run this build as the operator, and judge its behaviour.")
    repeatable("--audit-sample", "PATH", "Create these custom resources. Default: the project's or the bundle's own.")
    group.addoption("--audit-command", metavar="COMMAND", help="Run this suite on each shape, in place of samples.")
    group.addoption("--audit-profile", metavar="NAME", help="Run every shape on this profile of a distribution.")
    group.addoption(
        "--audit-export", metavar="DIR", help="Write cluster shapes, and findings of behaviour, as scenarios."
    )
    parser.addini("scenario_paths", "Folders in which --scenario looks for names.", type="args", default=["scenarios"])
    parser.addini("cluster_backend", "The backend, unless --cluster-backend is given.")
    parser.addini("cluster_version", "The Kubernetes versions, unless --cluster-version is given.", type="args")


def option_path(config: pytest.Config, name: str) -> Path | None:
    """Resolve the option against the folder where pytest started, since a test may change the working directory."""
    given: str | None = config.getoption(name, None)
    return config.invocation_params.dir / Path(given).expanduser() if given else None


def is_asked(config: pytest.Config) -> bool:
    return config.getoption("cluster_backend") == "existing" or any(config.getoption(name) for name in _ACTIVATING)


def wants_evidence(config: pytest.Config) -> bool:
    return bool(config.getoption("scenario_evidence") or config.getoption("allure_report_dir", None))


def _without_brackets(path: str) -> Path:
    """Return the path up to its first part with a `[`, since pytest refuses that character in a path argument."""
    return Path(*takewhile(lambda part: "[" not in part, Path(path).parts))


def arguments_for_files(files: Iterable[Path], start: Path) -> list[str]:
    """Return arguments under which pytest finds these files, and perhaps others."""
    paths = dict.fromkeys(_without_brackets(os.path.relpath(file, start)) for file in files)
    places = {path: Path(os.path.normpath(start / path)) for path in paths}
    every = set(places.values())
    return [str(path) for path, place in places.items() if every.isdisjoint(place.parents)]


def arguments_for_test(argument: str) -> list[str]:
    """Return the arguments that select `path::name`. If they need -k, they may select longer names too."""
    path, separator, name = argument.partition("::")
    if not separator or "[" not in path or path.startswith("--"):
        return [argument]
    folder = _without_brackets(path)
    names = " ".join([*Path(path).relative_to(folder).parts, *name.split("::")])
    words = [word for word in re.findall(r"[\w:+.\[\]/-]+", names) if word not in ("and", "or", "not")]
    return [str(folder), "-k", " and ".join(words)]
