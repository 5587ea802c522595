"""Settles the backend and the versions from the command line and the ini file, before anything reads them."""

import re

import pytest

from pytest_opregress.errors import InputError, Problem, suggest
from pytest_opregress.plugin import pytest_internals
from pytest_opregress.programs.versions import Version

DEFAULT_BACKEND = "embedded"
PYTEST_KIND = "pytest-kind"
_KINDS_OPTIONS = ("cluster_name", "keep_cluster", "kubeconfig", "kind_image", "kind_bin", "kind_kubectl_bin")


def heed_no_kind(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """pytest knows pytest-kind only by its full name, so by itself it would ignore `-p no:kind`."""
    if pluginmanager.is_blocked("kind"):
        if pluginmanager.has_plugin(PYTEST_KIND):
            pytest_internals.withdraw_options(parser, pluginmanager.get_plugin("pytestconfig"), "kind", _KINDS_OPTIONS)
        pluginmanager.set_blocked(PYTEST_KIND)


def settle(config: pytest.Config) -> None:
    """Choose the backend. Raises UsageError for a mistake in the ini file, or a backend that is switched off."""
    config.option.cluster_backend = backend = config.option.cluster_backend or ini_backend(config)
    ini_versions(config)  # This call only validates the setting.
    if backend == "kind" and config.pluginmanager.is_blocked(PYTEST_KIND):
        raise pytest.UsageError(
            "the kind backend needs the pytest-kind plugin, which `-p no:kind` or `-p no:pytest-kind` switched off: "
            "drop that option (and rename any option of yours that then clashes), or choose another --cluster-backend"
        )


def ini_backend(config: pytest.Config) -> str:
    name: str = config.getini("cluster_backend") or DEFAULT_BACKEND
    if name != DEFAULT_BACKEND:
        from pytest_opregress.plugin.backends import BACKENDS

        if name not in BACKENDS:
            raise _mistake(config, "cluster_backend", f"unknown backend {name!r}: {suggest(name, list(BACKENDS))}")
    return name


def ini_versions(config: pytest.Config) -> list[Version]:
    try:
        texts = config.getini("cluster_version")
        if not all(isinstance(text, str) for text in texts):
            raise TypeError
        return [Version.parse(text) for text in texts]
    except TypeError:
        raise _mistake(config, "cluster_version", 'write a list of strings, like ["1.30", "1.34"]') from None
    except ValueError as error:
        raise _mistake(config, "cluster_version", str(error)) from None


def _mistake(config: pytest.Config, key: str, message: str) -> pytest.UsageError:
    lines = config.inipath.read_text(encoding="utf-8").splitlines() if config.inipath else []
    line = next((number for number, text in enumerate(lines, 1) if re.match(rf"\s*{key}\s*[=:]", text)), None)
    place = config.inipath if config.inipath and line else "--override-ini"
    return pytest.UsageError(str(InputError([Problem(place, line, f"{key}: {message}")])))
