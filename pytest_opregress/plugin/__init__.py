"""The pytest plugin. Whatever is slow to import loads only once a test or an option asks for it."""

from pytest_opregress.plugin.hooks import (
    operator_cluster,
    pytest_addoption,
    pytest_cmdline_main,
    pytest_collect_file,
    pytest_collection,
    pytest_collection_modifyitems,
    pytest_configure,
    pytest_generate_tests,
    pytest_ignore_collect,
    pytest_make_collect_report,
    pytest_report_header,
    pytest_runtest_call,
    pytest_runtest_makereport,
    pytest_runtest_setup,
    pytest_sessionfinish,
)
from pytest_opregress.plugin.parameter_ids import pytest_make_parametrize_id, pytest_note_parametrized_test

__all__ = [
    "operator_cluster",
    "pytest_addoption",
    "pytest_cmdline_main",
    "pytest_collect_file",
    "pytest_collection",
    "pytest_collection_modifyitems",
    "pytest_configure",
    "pytest_generate_tests",
    "pytest_ignore_collect",
    "pytest_make_collect_report",
    "pytest_make_parametrize_id",
    "pytest_note_parametrized_test",
    "pytest_report_header",
    "pytest_runtest_call",
    "pytest_runtest_makereport",
    "pytest_runtest_setup",
    "pytest_sessionfinish",
]
