"""One context of the user's kubeconfig. kubectl parses the file, so that it means here what it means there."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pytest_opregress.errors import HarnessError, display_path, suggest
from pytest_opregress.kube.objects import Object, dig, maps
from pytest_opregress.processes.commands import capture
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.redaction.redactor import HIDDEN

_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
_JSON_WEB_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")
_NAMES_A_SECRET = re.compile(r"(token|secret|password|key|key-data)$", re.IGNORECASE)
_PLACE_OF_FAULT = re.compile(r'line \d+|duplicate name "[^"]*"|illegal base64 data|(?<=struct field )[\w.-]+')
_SHORTEST_SECRET = 4  # Hiding a shorter value would garble every message.


class Kubeconfig:
    """The context as the file had it at one moment."""

    def __init__(self, kubectl: Path, file: Path, context: str | None) -> None:
        self.kubectl, self.file = kubectl, file
        self._lock_file = Path(f"{file}.lock")
        wait_until(lambda: not self._lock_file.exists(), 1)  # kubectl holds the lock while it rewrites the file.
        file_stamp = _stamp(file)
        document = self._view()
        self.context = _choose_context(file, document, context)
        entry = _named(document, "context", self.context)
        self.namespace: str = entry.get("namespace") or "default"
        self._cluster = _named(document, "cluster", entry.get("cluster"))
        self._user = _named(document, "user", entry.get("user"))
        self.server = _LOGIN_IN_URL.sub("", self._with_scheme(self._cluster.get("server", "")))
        if not _has_host(self.server):
            raise HarnessError(f"the context {self.context} of {display_path(file)} leads to no server: correct it")
        self.impersonated_user: str | None = self._user.get("as")
        self.has_exec_plugin = bool(self._user.get("exec"))
        self.is_refresh_withheld = bool(_oidc_settings(self._user).get("refresh-token")) and not self._is_writable()
        paths = [file.parent / self._user[key] for key in ("tokenFile", "client-certificate") if key in self._user]
        self._credential_stamps = {path: _stamp(path) for path in paths}
        self._stamps = {file: file_stamp, **self._credential_stamps}

    def has_changed(self) -> bool:
        """Whether the file, or one that holds its credentials, was written since the last call."""
        before, self._stamps = self._stamps, {path: _stamp(path) for path in self._stamps}
        return before != self._stamps

    def read_again(self) -> "Kubeconfig":
        """Raises HarnessError if the run would go on with another cluster, or as another user."""
        again = Kubeconfig(self.kubectl, self.file, self.context)
        if (again.server, again.impersonated_user) != (self.server, self.impersonated_user):
            raise HarnessError(
                f"the context {self.context} of {display_path(self.file)} got another `server` or `as` during the run: "
                "change it back, and the next run cleans up"
            )
        return again

    def has_same_credentials(self, other: "Kubeconfig") -> bool:
        return (self._user, self._credential_stamps) == (other._user, other._credential_stamps)

    def options(self, folder: RunFolder) -> list[str]:
        """The options that make kubectl use this context. None holds a credential, since anyone can read them."""
        file = folder.write("kubeconfig", self._without_refresh_token()) if self.is_refresh_withheld else self.file
        return [
            f"--kubeconfig={file}",
            f"--context={self.context}",
            # The proxy takes no server that lacks a scheme, and kubectl drops the file's TLS name for this option.
            f"--server={self.server}",
            f"--tls-server-name={self._cluster.get('tls-server-name', '')}",
        ]

    def hide_credentials(self, text: str) -> str:
        """Hide the credentials in a message of kubectl, a login plugin or an issuer, since each can quote them."""
        for secret in sorted(set(self._secrets()), key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, HIDDEN)
        return _JSON_WEB_TOKEN.sub(HIDDEN, _LOGIN_IN_URL.sub(f"{HIDDEN}@", text))

    def _secrets(self) -> Iterator[str]:
        settings = [*self._user.items(), *_oidc_settings(self._user).items()]
        settings += [(item["name"], item.get("value")) for item in maps(self._user, "exec", "env")]
        words = [part for word in dig(self._user, "exec", "args") or () for part in word.split("=", 1)]
        settings += [(word, following) for word, following in pairwise(words) if word.startswith("-")]
        yield from (str(value) for name, value in settings if _NAMES_A_SECRET.search(str(name)))
        if login := re.match(r"(?:\w+://)?[^:]*:(.*)@", self._cluster.get("proxy-url", "")):
            yield from (login[1], unquote(login[1]))

    def _with_scheme(self, server: str) -> str:
        """kubectl takes a bare address for HTTPS if the context has any setting for TLS."""
        if "://" in server:
            return server
        has_tls = any("certificate" in key or key == "insecure-skip-tls-verify" for key in self._cluster | self._user)
        return f"{'https' if has_tls else 'http'}://{server}"

    def _is_writable(self) -> bool:
        can_lock = os.access(self.file.parent, os.W_OK) and not self._lock_file.exists()
        return can_lock and os.access(self.file, os.W_OK)

    def _without_refresh_token(self) -> str:
        """A kubeconfig with no refresh token: kubectl would spend it, and only then fail to save the next one."""
        document = self._view("--minify", "--flatten", f"--context={self.context}")
        for entry in maps(document, "users"):
            _oidc_settings(entry["user"]).pop("refresh-token", None)
        return json.dumps(document)

    def _view(self, *options: str) -> Object:
        try:
            self.file.open("rb").close()
        except OSError as error:
            raise HarnessError(f"cannot read {display_path(self.file)}: {error.strerror}") from None
        command = [str(self.kubectl), "config", "view", "--raw", "--output=json", f"--kubeconfig={self.file}", *options]
        try:
            document: Object = json.loads(capture(command))
        except ValueError:
            raise HarnessError(f"{self.kubectl} printed no kubeconfig: is it kubectl?") from None
        except HarnessError as error:
            if "error loading config file" not in str(error):
                raise
            # The rest of kubectl's message can quote the file.
            fault = _PLACE_OF_FAULT.search(str(error))
            where = f" ({fault[0]})" if fault else ""
            raise HarnessError(f"{display_path(self.file)} is not a valid kubeconfig{where}: correct it") from None
        return document


def _has_host(url: str) -> bool:
    with suppress(ValueError):
        return bool(urlsplit(url).hostname)
    return False


def _stamp(file: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _oidc_settings(user: Object) -> Object:
    return dig(user, "auth-provider", "config") or {}


def _choose_context(file: Path, document: Object, wanted: str | None) -> str:
    """`current-context` is never used, since any `kubectl config use-context` or `oc login` moves it."""
    names = [str(item["name"]) for item in maps(document, "contexts") if item.get("name")]
    if not names:
        raise HarnessError(f"{display_path(file)} has no context: name a kubeconfig")
    if wanted is None and len(names) > 1:
        raise HarnessError(
            f"{display_path(file)} has several contexts: add --cluster-context, and {suggest('', names)}"
        )
    if wanted is not None and wanted not in names:
        raise HarnessError(f"{display_path(file)} has no context {wanted!r}: {suggest(wanted, names)}")
    return wanted or names[0]


def _named(document: Object, kind: str, name: object) -> Object:
    found = next((dig(item, kind) for item in maps(document, f"{kind}s") if item.get("name") == name), None)
    return found if isinstance(found, dict) else {}
