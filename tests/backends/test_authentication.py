"""What the embedded API server tells extension servers, and whom it trusts."""

from contextlib import closing
from dataclasses import replace

import pytest
from project import api_of, cluster_of

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import Unauthorized
from pytest_opregress.kube.resources import CONFIG_MAPS

REQUEST_HEADER = ("client-ca-file", "allowed-names", "username-headers", "group-headers", "extra-headers-prefix")


@pytest.mark.parametrize("turn", ["first", "after a reset"])
def test_extension_servers_find_their_settings(operator_cluster, turn):
    api = api_of(operator_cluster)
    settings = api.get(CONFIG_MAPS, "kube-system", "extension-apiserver-authentication")
    assert settings["data"].keys() == {"client-ca-file", *(f"requestheader-{key}" for key in REQUEST_HEADER)}
    api.patch(CONFIG_MAPS, settings, {"data": {"left-over": "1"}})


def test_the_servers_own_certificate_is_no_credential(operator_cluster):
    plane = cluster_of(operator_cluster).plane
    folder, endpoint = plane.folder.path, plane.client.api.endpoint
    settings = plane.client.api.get(CONFIG_MAPS, "kube-system", "extension-apiserver-authentication")
    assert endpoint.authority.read_text().strip() not in settings["data"]["client-ca-file"]
    with_certificate = replace(endpoint, token=None, certificate=folder / "server.crt", key=folder / "server.key")
    with closing(Api(with_certificate)) as api, pytest.raises(Unauthorized):
        api.send_once("GET", "/api")
