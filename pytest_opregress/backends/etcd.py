"""What the plugin reads from etcd and writes to it, past the API server."""

import base64
import hashlib
import http.client
import json
import socket
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object

ETCD_SOCKET = "client:0"
MOST_WRITES_AT_ONCE = 1000
Inventory = dict[str, str]  # each key of etcd, and the revision that last changed it
_RBAC_KINDS = ("clusterroles", "clusterrolebindings", "roles", "rolebindings")


class Etcd:
    """The JSON gateway of the etcd that runs in a folder. Its keys and values are in base64."""

    def __init__(self, folder: Path) -> None:
        self._socket_file = folder / ETCD_SOCKET
        self._last: tuple[str, Inventory] = ("", {})  # a revision, and the inventory at that revision

    def is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket_file)) == 0

    def inventory(self) -> Inventory:
        """The keys are read only after a write, since a wait asks for them at each look."""
        if self._call("range", _under("/none"))["header"]["revision"] != self._last[0]:
            answer = self._call("range", _under("/registry") | {"keys_only": True})
            keys = {base64.b64decode(entry["key"]).decode(): entry["mod_revision"] for entry in answer["kvs"]}
            self._last = answer["header"]["revision"], keys
        return self._last[1]

    def delete_events(self) -> None:
        """No controller acts on Events. Other kinds must be deleted through the API server, or pods would leak."""
        self._call("deleterange", _under("/registry/events"))

    def read(self, prefix: str) -> dict[str, str]:
        return {entry["key"]: entry["value"] for entry in self._call("range", _under(prefix)).get("kvs", ())}

    def write(self, values: Mapping[str, str]) -> None:
        self._call("txn", {"success": [{"request_put": {"key": key, "value": values[key]}} for key in values]})

    def _call(self, method: str, body: Object) -> Object:
        try:
            with closing(http.client.HTTPConnection("localhost")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(30)
                connection.sock.connect(str(self._socket_file))
                connection.request("POST", f"/v3/kv/{method}", json.dumps(body))
                response = connection.getresponse()
                if response.status != 200:
                    raise HarnessError(f"etcd answered {response.status} to `{method}`. It must be 3.4 or later")
                answer: Object = json.load(response)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise HarnessError(f"etcd does not answer: {error!r}") from None
        return answer


def _under(prefix: str) -> Object:
    first, after_last = (base64.b64encode(f"{prefix}{end}".encode()).decode() for end in "/0")
    return {"key": first, "range_end": after_last}


class DefaultRoles:
    """The roles and bindings that an API server makes at its first start, kept in the cache for the next.

    A server that finds them in etcd only checks them. It would mend a missing right but keep an extra one, so each
    binary and each set of features has its own file.
    """

    def __init__(self, cache: Path, api_server: Path, feature_flags: Mapping[str, str]) -> None:
        status = api_server.stat()
        origin = repr([api_server, status.st_size, status.st_mtime_ns, sorted(feature_flags.items())])
        self._file = cache / f"default-roles-{hashlib.sha256(origin.encode()).hexdigest()[:16]}.json"

    def put_into(self, etcd: Etcd) -> bool:
        """False if the cache has none, or a damaged file."""
        try:
            etcd.write(json.loads(self._file.read_bytes()))
        except (OSError, ValueError, HarnessError):
            return False
        return True

    def take_from(self, etcd: Etcd) -> None:
        """Nothing but the API server may have written to etcd yet."""
        values = {key: value for kind in _RBAC_KINDS for key, value in etcd.read(f"/registry/{kind}").items()}
        with suppress(OSError):  # The cache may be read-only.
            draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_text(json.dumps(values))
            draft.replace(self._file)
