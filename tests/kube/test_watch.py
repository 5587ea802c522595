import http.client
import json
import socket

from builders import thing
from project import cluster_of, eventually

from pytest_opregress.kube.errors import Unreachable
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.kube.watch import Watch
from pytest_opregress.live.view import present_revision


class Line:
    """The real API, behind a connection that the test can cut."""

    def __init__(self, api):
        self.api, self.is_cut, self.stream, self.lists = api, False, None, 0

    def send_once(self, *arguments, **options):
        if self.is_cut:
            raise Unreachable("cut", was_sent=False)
        response = self.api.send_once(*arguments, **options)
        if options.get("stream"):
            self.stream = response
        else:
            self.lists += 1
        return response

    def cut(self):
        stream = eventually(lambda: self.stream)
        self.is_cut, self.stream = True, None
        stream.shutdown()


def compact_etcd(plane):
    revision = plane.client.api.json("GET", CONFIG_MAPS.path())["metadata"]["resourceVersion"]
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(str(plane.folder.path / "client:0"))
    connection.request("POST", "/v3/kv/compaction", json.dumps({"revision": revision}))
    assert connection.getresponse().status == 200
    connection.close()


def test_a_broken_watch_resumes_and_an_expired_one_lists_again(operator_cluster, request):
    plane, present = cluster_of(operator_cluster).plane, {}
    line = Line(plane.client.api)
    watch = Watch(line, CONFIG_MAPS, lambda obj, is_gone: present.update({obj["metadata"]["name"]: not is_gone}))
    request.addfinalizer(watch.stop)

    line.cut()
    operator_cluster.apply(thing("ConfigMap", "first"))
    line.is_cut = False
    eventually(lambda: present.get("first"))
    assert line.lists == 1

    line.cut()
    operator_cluster.delete("cm/first")
    operator_cluster.apply([thing("ConfigMap", "second"), thing("ConfigMap", "third")])
    compact_etcd(plane)
    line.is_cut = False
    eventually(lambda: present.get("third"))
    assert (present["first"], present["second"], line.lists) == (False, True, 2)


def test_a_change_is_not_lost_when_its_listener_fails(operator_cluster, request, monkeypatch):
    def listen(obj, is_gone):
        heard.append(obj["metadata"]["name"])
        if heard[-1] == "hopeless" or heard.count(heard[-1]) < 3:
            raise OSError("disk full")

    heard, api = [], cluster_of(operator_cluster).client.api
    watch = Watch(api, CONFIG_MAPS, listen, since=present_revision(cluster_of(operator_cluster)))
    request.addfinalizer(watch.stop)
    operator_cluster.apply(thing("ConfigMap", "first"))
    eventually(lambda: heard == ["first"] * 3, seconds=20)
    monkeypatch.setattr("pytest_opregress.kube.watch.PATIENCE_SECONDS", 0)
    operator_cluster.apply(thing("ConfigMap", "hopeless"))
    assert "could not be handled: disk full" in str(eventually(lambda: watch.failure))
