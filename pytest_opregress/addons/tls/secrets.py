"""Finds the Secret that an annotation or a spec names."""

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import SECRETS


def find_secret(api: Api, namespace: str, name: str) -> Object | None:
    """The name is the user's text, and the server answers 400 for one that cannot be part of a path."""
    is_possible = all(part.strip(".") and not {"/", "%"} & set(part) for part in (namespace, name))
    return api.get(SECRETS, namespace, name) if is_possible else None
