"""Which objects own which, at any depth."""

from collections.abc import Iterator

from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import Object, namespace_of, owners_of, uid_of
from pytest_opregress.kube.resources import Resource, kind_with_group


def all_owners(view: View, obj: Object) -> Iterator[Object]:
    """The owner references of the object, of its owners, and so on."""
    seen, left = {uid_of(obj)}, [obj]
    while left:
        owned = left.pop()
        for reference in owners_of(owned):
            yield reference
            if reference["uid"] not in seen and (owner := read_owner(view, owned, reference)):
                seen.add(reference["uid"])
                left.append(owner)


def read_owner(view: View, obj: Object, reference: Object) -> Object | None:
    resource = view.resolve(kind_with_group(reference))
    return view.get(resource, namespace_of(obj), reference["name"]) if resource else None


def is_owned_by(view: View, obj: Object, resource: Resource, name: str) -> bool:
    """This goes by the owner's name, so that what a deleted owner has left behind is found too."""
    return any(resource.is_kind_of(owner) and owner["name"] == name for owner in all_owners(view, obj))


def with_dependents(owners: list[Object], objects: list[Object]) -> list[Object]:
    """The owners, and those of the objects that belong to one of them."""
    found = {uid_of(owner): owner for owner in owners}
    while owned := [
        obj for obj in objects if uid_of(obj) not in found and any(item["uid"] in found for item in owners_of(obj))
    ]:
        found |= {uid_of(obj): obj for obj in owned}
    return list(found.values())
