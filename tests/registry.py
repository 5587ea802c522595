"""A real registry on loopback, and images to put in it."""

import io
import os
import re
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from pytest_opregress.images.manifests import own_architecture
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.programs.cache import Programs

OWN_PLATFORM = f"linux/{own_architecture()}"
# Made before a test moves HOME or the cache, so that crane is downloaded once.
PROGRAMS = Programs()


def crane(*words):
    done = subprocess.run([PROGRAMS.path("crane"), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def running_registry():
    """Yields the registry's address, like 127.0.0.1:40123."""
    with ExitStack() as stack:
        folder = RunFolder()
        stack.callback(folder.remove)
        command = [PROGRAMS.path("crane"), "registry", "serve", "--address", "127.0.0.1:0"]
        server = Process(command, folder, "registry", env=os.environ)
        stack.callback(server.kill)
        assert wait_until(lambda: re.search(r"serving on port \d+\n", server.output()), 30), server.output()
        (child,) = psutil.Process(server.pid).children()
        (address,) = [found.laddr for found in child.net_connections() if found.status == psutil.CONN_LISTEN]
        assert address.ip == "127.0.0.1"
        yield f"{address.ip}:{address.port}"


def push_image(reference, files, **settings):
    """Push an image with the local files or folders at these paths in it. The settings are `push_layers`'."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for path, local in files.items():
            tar.add(Path(local).resolve(), path.lstrip("/"))
    return push_layers(reference, [layer.getvalue()], **settings)


def push_layers(reference, layers, *, entrypoint=(), cmd=(), user="", env=None, workdir="", platform=OWN_PLATFORM):
    """Push an image made of the contents of tar files. Returns its digest."""
    assert reference.startswith("127.0.0.1:")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.tar") for number in range(len(layers))]
        for file, layer in zip(files, layers, strict=True):
            file.write_bytes(layer)
        crane("append", f"--new_tag={reference}", *(f"--new_layer={file}" for file in files))
    options = [f"--set-platform={platform}", f"--user={user}", f"--workdir={workdir}"]
    options += [f"--env={name}={value}" for name, value in (env or {}).items()]
    for option, words in (("entrypoint", entrypoint), ("cmd", cmd)):
        # crane reads each of these as a line of CSV.
        options += ['--{}="{}"'.format(option, word.replace('"', '""')) for word in words]
    crane("mutate", *options, reference)
    return crane("digest", reference)


def push_index(reference, images):
    """Push an index of images that are in the registry. Returns its digest."""
    assert reference.startswith("127.0.0.1:")
    crane("index", "append", f"--tag={reference}", *(f"--manifest={image}" for image in images))
    return crane("digest", reference)
