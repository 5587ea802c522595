"""Makes a virtual environment that has pip, or says what is lacking."""

import subprocess
import sys


def main(folder: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before anything has checked
        sys.exit("pytest-opregress needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")
    if subprocess.run([sys.executable, "-m", "venv", folder]).returncode:
        sys.exit("Could not make a virtual environment. On Debian and Ubuntu, install the package python3-venv.")


if __name__ == "__main__":
    main(sys.argv[1])
