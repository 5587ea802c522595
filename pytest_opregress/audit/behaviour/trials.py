"""The trials, by the names that a shape's `trial` can have."""

from collections.abc import Callable, Iterator

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour import (
    copies,
    deletions,
    interruptions,
    placement,
    stability,
    surroundings,
    updates,
)
from pytest_opregress.audit.behaviour.driver import SampleDriver

# Each starts with no sample there, and raises NotJudged or HarnessError. The caller clears away what it leaves.
TRIALS: dict[str, Callable[[SampleDriver], Iterator[Attributed]]] = {
    "settle": stability.settle,
    "restart": stability.restart,
    "place": placement.place,
    "reconfigure": updates.reconfigure,
    "recover": updates.recover,
    "repair": deletions.repair,
    "remove": deletions.remove,
    "add copies": copies.add_copies,
    "interrupt": interruptions.interrupt,
    "name the domain": surroundings.name_domain,
    "outgrow": surroundings.outgrow,
}
