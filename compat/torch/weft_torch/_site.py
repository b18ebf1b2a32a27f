"""Finds the site's own installation of Weft, for its configuration and its vendors' components."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def _prefix() -> Path | None:
    if named := os.environ.get("WEFT_SITE_PREFIX"):
        return Path(named)
    commands = (Path(directory, "weft") for directory in os.get_exec_path() if os.path.isabs(directory))
    prefixes = [each.resolve().parent.parent for each in commands if os.path.isfile(each)]
    for prefix in *prefixes, Path(sys.prefix), Path("/usr/local"), Path("/usr"):
        if prefix != PACKAGE and any(os.path.isdir(prefix / each) for each in ("lib/weft", "etc/weft")):
            return prefix
    return None


def announce() -> Path | None:
    """Tell the package's copy of Weft where it is."""
    prefix = _prefix()
    if prefix:
        os.environ["WEFT_SITE_PREFIX"] = str(prefix)
    return prefix


def run_command() -> None:
    """The `weft` command. This one may hide the site's, which has the parts for GPUs and MPI too."""
    site = announce()
    options = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    is_whole = site is not None and (site / "lib/libweft.so.0").exists() and (site / "bin/weft").exists()
    # The site's release may be older than --gloo.
    prefix = site if site and is_whole and "--gloo" not in options else PACKAGE
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(prefix / "bin/weft", ["weft", *sys.argv[1:]])
