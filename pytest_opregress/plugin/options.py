"""The command line."""

from pathlib import Path

import pytest

FIXTURE = "operator_cluster"
# Any of these means that the user wants something of the plugin.
_ASKING = (
    *("scenario", "scenario_variant", "scenario_var", "scenario_image", "scenario_list", "scenario_check"),
    *("scenario_shard", "cluster_version", "cluster_fetch", "audit_operator"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opregress", "Kubernetes operator regression scenarios")

    def repeatable(name: str, metavar: str, text: str) -> None:
        group.addoption(name, action="append", default=[], metavar=metavar, help=f"{text} Repeatable.")

    repeatable("--scenario", "NAME", "Run only this scenario: a name, a glob or a path.")
    repeatable("--scenario-variant", "NAME", "Run only this variant.")
    repeatable("--scenario-var", "KEY=VALUE", "Set a var. Paths are relative to the working directory.")
    repeatable("--scenario-image", "NAME=REF", "Put this image in the named one's place (kind only).")
    group.addoption("--scenario-list", action="store_true", help="List the scenarios, and exit.")
    group.addoption("--scenario-check", action="store_true", help="Validate the scenario files, and exit.")
    group.addoption("--scenario-report", metavar="FILE", help="Write the results as JSON.")
    group.addoption("--scenario-markdown", metavar="FILE", help="Append a summary, as to $GITHUB_STEP_SUMMARY.")
    group.addoption("--scenario-evidence", metavar="DIR", help="Save evidence of failures and reproductions.")
    group.addoption("--scenario-shard", metavar="I/N", help="Run only the I-th of N parts of the tests.")
    group.addoption(
        "--cluster-backend",
        choices=("embedded", "kind"),
        default="embedded",
        help="embedded (default) needs no Docker; kind runs real containers.",
    )
    repeatable("--cluster-version", "1.34", "Run each test on this Kubernetes version.")
    group.addoption("--cluster-fetch", action="store_true", help="Fill the program cache for offline use, and exit.")
    group.addoption("--audit-operator", metavar="PATH", help="Install this operator on each built-in cluster shape.")
    group.addoption("--audit-strict", action="store_true", help="Let the audit's advisory findings fail too.")
    parser.addini("scenario_paths", "Folders in which --scenario looks for names.", type="args", default=["scenarios"])


def option_path(config: pytest.Config, name: str) -> Path | None:
    """Relative to where pytest was started, even if a test has since changed the working directory."""
    given: str | None = config.getoption(name, None)
    return config.invocation_params.dir / Path(given).expanduser() if given else None


def is_asked(config: pytest.Config) -> bool:
    return any(config.getoption(name) for name in _ASKING) or config.getoption("audit_operator") is not None
