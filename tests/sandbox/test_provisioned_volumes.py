"""The storage add-on's volumes in the sandbox."""

import sys

import pytest
from builders import job
from claims import claim, with_claim

IMAGES = {"example.test/app": {"files": {"/unused": __file__}, "entrypoint": [sys.executable, "-c"], "user": "7:8"}}
pytestmark = [pytest.mark.usefixtures("sandbox"), pytest.mark.operator_cluster(images=IMAGES, addons=["storage"])]


def test_data_lasts_as_long_as_its_claim(operator_cluster):
    def run(name, code):
        operator_cluster.apply([claim("data"), job(name, **with_claim("data", args=[f"import os; {code}"]))])
        operator_cluster.expect_pods(f"job/{name}", state="Succeeded")
        operator_cluster.delete(f"job/{name}")

    run("write", "os.mkdir('/data/kept')")
    run("read", "assert os.listdir('/data') == ['kept']")
    operator_cluster.delete("pvc/data")
    run("anew", "assert os.listdir('/data') == []")
