"""Methods times models: each arm is configured as `qitos orchestrate` would configure a run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.config.file import refuse_unknown, section, spelled
from qitos.config.reading import is_setting, read_settings
from qitos.config.settings import KEYS, Settings
from qitos.core.errors import UsageError
from qitos.core.model import ModelSpec
from qitos.core.named import is_agent
from qitos.core.options import RunOptions
from qitos.core.text import as_text
from qitos.engine.building import parameters
from qitos.engine.catalog import load
from qitos.kit.specialists.team import BUILT_IN
from qitos.recipes.methods import METHODS, method_name, method_parameters
from qitos.service.evaluation.request import Request, listed
from qitos.service.specs import new_spec
from qitos_orchestrator.evaluation.arms import Arm
from qitos_orchestrator.evaluation.graders import JUDGE_ROLE

_SECTIONS = ("model", "sandbox", "web")
"""An arm of one of these names cannot have a `--set` of its own."""


@dataclass
class _Entry:
    """A method as the user listed it."""

    name: str
    kind: str
    """`method` or `agent`."""
    code: str
    file: dict[str, Any] = field(default_factory=dict)

    def answers_to(self, scope: str) -> bool:
        return scope in (spelled(self.name), spelled(self.code))

    def accepts(self, key: str) -> bool:
        if is_setting(key) and key != "specialists":
            return True
        if "." in key:  # For one of its specialists.
            key = "specialists"
        return key in self.parameters()

    @property
    def takes(self) -> Collection[str]:
        """The parameters of its agent, also those that `--set` cannot give."""
        return parameters(METHODS[self.code] if self.kind == "method" else load(self.code))

    def parameters(self) -> Collection[str]:
        if self.kind == "method":
            return method_parameters(self.code)
        return parameters(load(self.code))


def _entry(given: Any) -> _Entry:
    if isinstance(given, str):
        label, _, given = given.rpartition("=")
        given = {"name": label.strip(), "method": given.strip()}
    own = section(given, "Each of the methods")
    label, code = own.pop("name", None), own.pop("agent", None) or own.pop("method", None)
    if not isinstance(code, str):
        raise UsageError("Each of the methods needs a name, a `method:` or an `agent:`.")
    if ":" in code:
        return _Entry(str(label or getattr(load(code), "name", code)), "agent", code, own)
    entry = _Entry(str(label or method_name(code)), "method", method_name(code), own)
    if "critics" not in own:
        known = {
            *KEYS - {"sandbox", "web", "mcp_servers", "processes", "concurrency"},
            *method_parameters(entry.code),
            "model",
            "roles",
        }
        known |= {*BUILT_IN} if entry.accepts("specialists") else set()
        refuse_unknown(
            [key.partition(".")[0] for key in own], known, f"the settings of {entry.name}"
        )
    return entry


def _entries(request: Request) -> list[_Entry]:
    given = listed(request.options.methods) + request.agents
    given = given or listed(request.file.get("agent") or request.file.get("method"))
    if not given:
        raise UsageError(f"Give at least one --method ({', '.join(METHODS)}) or an --agent.")
    entries = list(map(_entry, given))
    _require_distinct_agents([entry.code for entry in entries if entry.kind == "agent"])
    return entries


def _require_distinct_agents(targets: list[str]) -> None:
    """A run knows its agent by name alone, so two of one name would both run as the last."""
    first: dict[str, str] = {}
    for target in targets:
        code = load(target)
        if is_agent(code) and load(other := first.setdefault(code.name, target)) is not code:
            raise UsageError(
                f"The agents {other} and {target} are both named {code.name!r}. "
                "Rename one class, or give it a `name`."
            )


def _assignments(entry: _Entry, entries: list[_Entry], assigned: dict[str, Any]) -> dict[str, Any]:
    """The `--set`s for one arm: those for all that it can take, and then its own."""
    shared, own = {}, {}
    for key, value in assigned.items():
        scope, dot, rest = key.partition(".")
        if dot and scope not in _SECTIONS and any(one.answers_to(scope) for one in entries):
            if entry.answers_to(scope):
                own[rest] = value
        elif dot and not any(one.accepts(key) for one in entries):
            names = ", ".join(one.name for one in entries)
            raise UsageError(f"The setting {key} names no arm of this evaluation. It has: {names}.")
        # A key that no arm takes goes to all, and is refused with their parameters.
        elif entry.accepts(key) or not any(one.accepts(key) for one in entries):
            shared[key] = value
    return shared | own


def _settings(
    request: Request, entry: _Entry, assigned: dict[str, Any], theirs: Collection[str] | None = None
) -> list[Settings]:
    """One for each model of the arm."""
    file = {key: one for key, one in request.file.items() if key not in ("agent", "method")}
    arguments = request.arguments | {entry.kind: entry.code, "set": assigned}
    from_file = listed(file.pop("model")) if isinstance(file.get("model"), list) else []
    own = dict(entry.file)
    pinned = [own.pop("model")] if isinstance(own.get("model"), str) else []
    models = [assigned["model"]] if "model" in assigned else pinned or request.models or from_file
    if not all(isinstance(model, str) for model in models):
        raise UsageError("A list under `model` must hold names. Describe each under `models`.")
    chosen = [{"model": model.strip()} for model in models] or [{}]
    return [read_settings(arguments | model, file=file | own, theirs=theirs) for model in chosen]


def _swept(
    request: Request, entry: _Entry, entries: list[_Entry]
) -> list[tuple[str, dict[str, Any]]]:
    """The name and the `--set`s of each arm that the sweeps make of one entry."""
    assigned = _assignments(entry, entries, request.assigned)
    sweeps = _assignments(entry, entries, request.sweeps)
    for key in request.sweeps.keys() & {*assigned, *entry.file}:  # Its own beats one for all.
        sweeps.pop(key, None)
    arms = []
    for values in product(*sweeps.values()):
        chosen = dict(zip(sweeps, values, strict=True))
        label = ",".join(f"{key}={as_text(value)}" for key, value in chosen.items())
        arms.append((f"{entry.name}[{label}]" if label else entry.name, assigned | chosen))
    return arms


class Lineup:
    def __init__(self, request: Request, judged: bool, cluster: LocalSetup | None = None) -> None:
        """`cluster` is the set-up of a `FakeCluster`, whose model serves arms that name none."""
        entries, named = _entries(request), dict[str, Settings]()
        checked = any("verify" in entry.takes for entry in entries)
        swept = [(one, *arm) for one in entries for arm in _swept(request, one, entries)]
        for entry, label, assigned in swept:
            each = _settings(request, entry, assigned)
            for settings in each:
                name = f"{label}@{settings.arguments['model']}" if each[1:] else label
                if checked and "verify" not in entry.takes:  # The check is for the other arms.
                    settings = settings.model_copy(update={"verify": None})
                if named.setdefault(name, settings) is not settings:
                    raise UsageError(f"Two arms are named {name}. Name one, as in other={name}.")
                if settings.review:
                    raise UsageError(
                        "Nobody reviews an evaluation. Leave out review_plan and approve_code."
                    )
        self.settings = next(iter(named.values()))
        processes = {name: settings.process() for name, settings in named.items()}
        scoring = _for_scoring(request, entries)
        judging = scoring.process() if judged else None
        everyone = [*processes.values(), *filter(None, [judging])]
        self.process = everyone[0].changed(
            apps=list(dict.fromkeys(app for one in everyone for app in one.apps)),
            endpoint_keys=[key for one in everyone for key in one.endpoint_keys],
        )
        self.local = local = self.process.local()
        if cluster and local.models.default is None:
            self.local = LocalSetup(local.catalog, local.keyring, local.host, cluster.models)
        self.arms = []
        for name, settings in named.items():
            spec = new_spec(settings, processes[name], local, "")
            roles = {role: one for role, one in spec.roles.items() if role.split(".")[0] != "eval"}
            self.arms.append(Arm(name, spec.model_copy(update={"roles": roles})))
        self.scoring_options = scoring.options()
        self.judge: ModelSpec | None = judging.model if judging else None
        if judging and not request.options.judge_model:
            served = judging.roles.get(JUDGE_ROLE) or judging.roles.get("eval")
            self.judge = served[0] if served else self.judge or self.process.model


def _for_scoring(request: Request, entries: list[_Entry]) -> Settings:
    """The judge and the scorer's options serve all arms, untouched by the own settings of any."""
    model, first = request.options.judge_model, entries[0]
    labels = {spelled(one.name) for one in entries}
    shared = {
        key: value
        for key, value in request.assigned.items()
        if key.startswith("model.")
        or key.partition(".")[0] in RunOptions.model_fields.keys() - labels
    }
    judge = _Entry(first.name, first.kind, first.code, {"model": model} if model else {})
    theirs = {key for one in entries for key in one.parameters()}
    return _settings(request, judge, shared, theirs)[0]
