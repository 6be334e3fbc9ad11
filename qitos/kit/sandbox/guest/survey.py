"""Prints an interpreter's packages as JSON, or with the argument `layout`, its paths."""

from __future__ import annotations

import glob
import json
import os
import site
import sys
import sysconfig


def layout() -> dict[str, object]:
    # Not sys.path, which editable installs extend with whole projects, and not whole prefixes,
    # since a prefix can be a project folder or the home folder.
    readable = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    for prefix in {sys.prefix, sys.base_prefix, sys.base_exec_prefix}:
        parts = ["bin", "lib", "lib64", "pyvenv.cfg", "Python", "Resources"]
        if os.path.isdir(os.path.join(prefix, "conda-meta")):
            parts += ["share", "ssl"]
        readable += [os.path.join(prefix, part) for part in parts]
    # `setup.py develop` leaves a project's metadata beside its source.
    for folder in filter(None, sys.path):
        readable += glob.glob(os.path.join(glob.escape(folder), "*.egg-info"))
    return {
        "executable": sys.executable,
        "scripts": sysconfig.get_path("scripts"),
        "readable": readable,
    }


def packages() -> dict[str, object]:
    from importlib import metadata

    found: list[dict[str, object]] = []
    for each in metadata.distributions(path=[p for p in sys.path if p.endswith("-packages")]):
        rows = (each.read_text("RECORD") or "").splitlines()
        names = {row.split(",")[0].split("/")[0] for row in rows}
        names.update((each.read_text("top_level.txt") or "").split())
        # An editable install has no module here, and its source is out of the sandbox's reach.
        modules = {
            name[:-3] if name.endswith(".py") else name
            for name in names
            if os.path.exists(str(each.locate_file(name)))
        }
        found.append(
            {
                "name": each.metadata["Name"] or "",
                "requires": each.requires or [],
                "modules": sorted(m for m in modules if m.isidentifier() and m[0] != "_"),
            }
        )
    return {"version": ".".join(map(str, sys.version_info[:2])), "distributions": found}


if __name__ == "__main__":
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("it is older than Python 3.8")
    print("\n" + json.dumps(layout() if "layout" in sys.argv else packages()))
