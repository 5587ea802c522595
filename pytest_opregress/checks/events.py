"""Reading Events."""

from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import Object, dig, namespace_of, uid_of
from pytest_opregress.kube.resources import EVENTS


def event_holds(event: Object, text: str) -> bool:
    return text in (event.get("reason") or "") or text in (event.get("message") or "")


def describe_event(event: Object) -> str:
    about = f"{dig(event, 'involvedObject', 'kind') or ''}/{dig(event, 'involvedObject', 'name')}".lower()
    return f"{event.get('type', 'Normal')} {event.get('reason')} on {about}: {event.get('message', '')}"


def events_of(view: View, obj: Object) -> list[Object]:
    events = view.items(EVENTS, namespace_of(obj))
    return [event for event in events if dig(event, "involvedObject", "uid") == uid_of(obj)]
