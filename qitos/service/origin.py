"""What history remembers of the host that started a run, so that `resume` sets it up again."""

import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from qitos.cluster import Cluster
from qitos.config.arguments import Arguments, assignments, for_the_host, plain
from qitos.config.process import ProcessSettings
from qitos.config.reading import read_settings
from qitos.config.settings import Settings
from qitos.core.options import RunOptions
from qitos.core.particulars import CHECKS
from qitos_orchestrator.archive import Found

Origin = dict[str, Any]


def origin_of(
    settings: Settings,
    process: ProcessSettings,
    cluster: Cluster | None,
    earlier: Arguments | None = None,
) -> Origin:
    """It holds no secret. `earlier` are the arguments that the run's last origin had."""
    flags = for_the_host({**(earlier or {}), **settings.arguments})
    assigned = for_the_host(assignments(earlier or {}) | assignments(settings.arguments))
    flags["set"] = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in assigned.items()
    ]
    if os.sep in flags.get("python", ""):
        flags["python"] = os.path.abspath(flags["python"])
    if settings.path:
        flags["config"] = os.path.abspath(os.path.expanduser(settings.path))
    flags["apps"] = [_absolute(app) for app in process.apps]
    if settings.store:
        flags["store"] = settings.store
    if not settings.models.object_key:  # Or `resume` would send OPENAI_API_KEY there.
        flags["base_url"] = settings.models.url
    return {"flags": flags, "folder": process.folder, "cluster": cluster and str(cluster.address)}


def _absolute(app: str) -> str:
    name, colon, attribute = app.partition(":")
    return (os.path.abspath(name) if name.endswith(".py") else name) + colon + attribute


def set_up_again(
    found: Found, arguments: Arguments, defaults: Arguments, environment: Mapping[str, str]
) -> tuple[Settings, ProcessSettings, Origin]:
    """This host as the run's first command had it, over `defaults` and under `arguments`."""
    origin = (found.stored and found.stored.origin) or {"flags": {}, "folder": os.getcwd()}
    # The run has its schema, context and tags, so those among the defaults are not read again.
    defaults = {name: value for name, value in defaults.items() if name not in CHECKS}
    earlier, spec = plain(defaults) | origin["flags"], found.record.spec
    if not os.path.exists(earlier.get("config", ".")):
        gone = earlier.pop("config")
        logging.getLogger("qitos").warning(
            "The run's config %s is gone, and any keys in it with it.", gone
        )
    # The run has its options already, so none that is read here counts.
    own = {*RunOptions.model_fields, *CHECKS, *spec.settings}
    theirs = own if spec.agent or spec.critics else None
    settings = read_settings(arguments, environment=environment, remembered=earlier, theirs=theirs)
    process = settings.process(folder=origin["folder"])
    process = process.changed(
        apps=list(dict.fromkeys([*origin["flags"].get("apps", []), *process.apps]))
    )
    return (
        settings,
        process,
        origin_of(settings, process, found.cluster, earlier),
    )
