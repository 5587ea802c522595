"""Where checkouts and downloaded charts are kept, so that each is made once in a run."""

import atexit
from functools import cache

from pytest_opregress.processes.folders import RunFolder


@cache
def workspace() -> RunFolder:
    folder = RunFolder()
    atexit.register(folder.remove)
    return folder
