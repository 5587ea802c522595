"""--audit-baseline-update changes the entries and nothing else, however the file was written."""

import pytest
from test_audit_rules import finding, result

from pytest_opregress.audit.baseline import Baseline
from pytest_opregress.errors import InputError


def entry(name, *lines):
    keys = ["- shape: windows-node", "  namespace: operator", f"  workload: {name}", "  cause: WrongNode"]
    return "".join(f"  {line}\n" for line in (*keys, *lines))


def indented(text):
    return "".join(f"  {line}" for line in text.splitlines(keepends=True))


OLD, KEPT = entry("old", "  reason: gone"), entry("kept", "  reason: mine  # Ask Zoë 🙂.")
NEW = entry("new", "  faults:", "  - one", "  reason: ''")
FOLDED = entry("kept", "  reason: >", "    See", "", "    #12.")
# Each is the file before and after `old` has ended and `new` has appeared.
FILES = {
    "ends in ---": (f"accepted:\n{OLD}{KEPT}---\n", f"accepted:\n{KEPT}{NEW}---\n"),
    "ends in ...": (f"accepted:\n{KEPT}...\n# End.\n", f"accepted:\n{KEPT}{NEW}...\n# End.\n"),
    "empty documents": (f"# A\n---\n# B\n---\naccepted:\n{KEPT}", f"# A\n---\n# B\n---\naccepted:\n{KEPT}{NEW}"),
    "only ---": ("---\n", f"---\naccepted:\n{NEW}"),
    "no list": ("version: 1 # A\n---\n", f"version: 1 # A\naccepted:\n{NEW}---\n"),
    "null list": ("accepted: null # A\n", f"accepted: # A\n{NEW}"),
    "spaced list": ("accepted: [ ]\nversion: 1\n", f"accepted:\n{NEW}version: 1\n"),
    "list below its key": ("accepted:\n  []\n", f"accepted:\n\n{NEW}"),
    "emptied list": (f"accepted:\n{OLD}version: 1\n", f"accepted:\n{NEW}version: 1\n"),
    "all indented": (indented("version: 1\n"), indented(f"version: 1\naccepted:\n{NEW}")),
    "tabs after values": (f"version:\t1\t# A\naccepted:\n{KEPT}", f"version:\t1\t# A\naccepted:\n{KEPT}{NEW}"),
    "CRLF": (f"accepted:\n{OLD}{KEPT}".replace("\n", "\r\n"), f"accepted:\n{KEPT}{NEW}".replace("\n", "\r\n")),
    "CR": (f"accepted:\n{OLD}{KEPT}".replace("\n", "\r"), f"accepted:\n{KEPT}{NEW}"),
    "pasted line separator": (f"# A\u2028\naccepted:\n{OLD}{KEPT}", f"# A\u2028\naccepted:\n{KEPT}{NEW}"),
    "no last newline": (f"accepted:\n{FOLDED}".rstrip(), f"accepted:\n{FOLDED}{NEW}"),
    "lone dash": (f"accepted:\n{OLD.replace('- ', '-' + chr(10) + '    ')}{KEPT}", f"accepted:\n{KEPT}{NEW}"),
    "# in a reason that goes": (
        f"accepted:\n{FOLDED}{FOLDED.replace('kept', 'old')}",
        f"accepted:\n{FOLDED}{NEW}",
    ),
    "comments of an entry that goes": (
        f"accepted:\n{FOLDED}" + entry("old", "  faults:", "    # A", "    - one", "    # B"),
        f"accepted:\n{FOLDED}  # A\n  # B\n{NEW}",
    ),
    "comment that ends the last entry": (f"accepted:\n{KEPT}    # A\n# B\n", f"accepted:\n{KEPT}    # A\n{NEW}# B\n"),
    "faults on one line": (
        "accepted:\n" + entry("kept", "  faults: [two, one, 'three'] # A"),
        "accepted:\n" + entry("kept", "  faults: [one] # A") + NEW,
    ),
    "shared reason": (
        "accepted:\n" + entry("kept", "  reason: &why mine") + entry("old", "  reason: *why"),
        "accepted:\n" + entry("kept", "  reason: &why mine") + NEW,
    ),
    "shared reason whose entry goes": (
        "accepted:\n" + entry("old", "  reason: &why mine") + entry("kept", "  reason: *why") * 2,
        "accepted:\n" + entry("kept", "  reason: &why mine") + entry("kept", "  reason: *why") + NEW,
    ),
}


def update(file):
    names = ["new", "kept"] if b"kept" in file.read_bytes() else ["new"]
    findings = [finding(name, faults=["one"]) for name in names]
    Baseline(file, may_be_new=False).update([result("windows-node", *findings)])


@pytest.mark.parametrize(("before", "after"), FILES.values(), ids=FILES)
def test_only_the_entries_change(tmp_path, before, after):
    (file := tmp_path / "a.yaml").write_bytes(before.encode())
    update(file)
    assert file.read_bytes().decode() == after


def test_the_file_keeps_its_permissions(tmp_path):
    (file := tmp_path / "a.yaml").touch()
    file.chmod(0o660)
    update(file)
    assert (file.read_text(), file.stat().st_mode & 0o777) == (f"accepted:\n{NEW}", 0o660)


def test_an_edit_that_would_change_another_entry_is_refused(tmp_path):
    unjudged = entry("kept", "  faults: *both").replace("windows-node", "drain")
    text = "accepted:\n" + entry("kept", "  faults: &both", "  - one", "  - two") + unjudged
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=r"was not updated.*alias"):
        update(file)
    assert file.read_text() == text
