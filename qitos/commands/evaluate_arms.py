"""Methods times models: each arm is configured as `qitos orchestrate` would configure a run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.commands.config import Choices, Config
from qitos.commands.config_file import parse_assignment, refuse_unknown, section, spelled
from qitos.commands.evaluate_options import Request
from qitos.commands.run_options import is_option, layered
from qitos.commands.specs import new_spec
from qitos.core.agent import is_agent
from qitos.core.errors import UsageError
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.engine.building import parameters
from qitos.engine.catalog import load
from qitos.hosting.settings import ProcessSettings
from qitos.kit.specialists.team import BUILT_IN
from qitos.recipes.methods import METHODS, method_name, method_parameters
from qitos_orchestrator.evaluation.arms import Arm
from qitos_orchestrator.evaluation.graders import JUDGE_ROLE

_SECTIONS = ("model", "sandbox", "web", "sizes")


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
        if (
            key in Choices.model_fields.keys() - {"specialists"}
            or key.partition(".")[0] in _SECTIONS
            or is_option(key)
        ):
            return True
        if "." in key:  # For one of its specialists.
            key = "specialists"
        return key in self.parameters()

    def parameters(self) -> Collection[str]:
        if self.kind == "method":
            return method_parameters(self.code)
        code = load(self.code)
        return parameters(code) if isinstance(code, type) else ()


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
        known = {*Choices.model_fields, *method_parameters(entry.code), "model", "roles"}
        known |= {*RunOptions.model_fields, *(BUILT_IN if entry.accepts("specialists") else ())}
        refuse_unknown(
            [key.partition(".")[0] for key in own], known, f"the settings of {entry.name}"
        )
    return entry


def _listed(given: Any) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [given] if given else []
    return [part for one in items for part in (one.split(",") if isinstance(one, str) else [one])]


def _entries(request: Request) -> list[_Entry]:
    given = _listed(request.options.methods) + request.flags.get("agents", [])
    given = given or _listed(request.file.get("agent") or request.file.get("method"))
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


def _assignments(entry: _Entry, entries: list[_Entry], texts: list[str]) -> list[str]:
    """The `--set`s for one arm: those for all that it can take, and then its own."""
    shared, own = [], []
    for text in texts:
        key = parse_assignment(text)[0]
        scope, dot, _ = key.partition(".")
        if dot and scope not in _SECTIONS and any(one.answers_to(scope) for one in entries):
            if entry.answers_to(scope):
                own.append(text.partition(".")[2])
        elif dot and not any(one.accepts(key) for one in entries):
            names = ", ".join(one.name for one in entries)
            raise UsageError(f"--set {key} names no arm of this evaluation. It has: {names}.")
        # A key that no arm takes goes to all, and is refused with their parameters.
        elif entry.accepts(key) or not any(one.accepts(key) for one in entries):
            shared.append(text)
    return shared + own


def _configs(request: Request, entry: _Entry, assignments: list[str]) -> list[Config]:
    """One for each model of the arm."""
    file = {key: one for key, one in request.file.items() if key not in ("agent", "method")}
    flags = request.flags | {entry.kind: entry.code, "set": assignments}
    from_file = _listed(file.pop("model")) if isinstance(file.get("model"), list) else []
    own = dict(entry.file)
    pinned = [value for key, value in map(parse_assignment, assignments) if key == "model"]
    if isinstance(own.get("model"), str):
        pinned.insert(0, own.pop("model"))
    models = pinned[-1:] or _listed(flags.get("models")) or from_file
    if not all(isinstance(model, str) for model in models):
        raise UsageError("A list under `model` must hold names. Describe each under `models`.")
    chosen = [{"model": model.strip()} for model in models] or [{}]
    return [Config(flags | model, file=file | own) for model in chosen]


class Lineup:
    def __init__(self, request: Request, judged: bool, cluster: LocalSetup | None = None) -> None:
        """`cluster` is the set-up of a `FakeCluster`, whose model serves arms that name none."""
        entries, named = _entries(request), dict[str, Config]()
        for entry in entries:
            assignments = _assignments(entry, entries, request.flags.get("set", []))
            configs = _configs(request, entry, assignments)
            for config in configs:
                name = f"{entry.name}@{config.flags['model']}" if configs[1:] else entry.name
                if named.setdefault(name, config) is not config:
                    raise UsageError(f"Two arms are named {name}. Name one, as in other={name}.")
        self.config = next(iter(named.values()))
        processes = {name: config.process() for name, config in named.items()}
        judging = self._judging(request, entries[0]) if judged else None
        everyone = [*processes.values(), *filter(None, [judging])]
        self.process = everyone[0].changed(
            apps=list(dict.fromkeys(app for one in everyone for app in one.apps)),
            pairings=[pairing for one in everyone for pairing in one.pairings],
        )
        self.local = local = self.process.local()
        if cluster and local.models.default is None:
            self.local = LocalSetup(local.catalog, local.keyring, local.host, cluster.models)
        self.arms = []
        for name, config in named.items():
            spec = new_spec(config, processes[name], local, "")
            roles = {role: one for role, one in spec.roles.items() if not role.startswith("eval")}
            self.arms.append(Arm(name, spec.model_copy(update={"roles": roles})))
        # Like the judge, they are the same for all arms, and so untouched by the settings of any.
        shared = dict(map(parse_assignment, request.flags.get("set", [])))
        theirs = {key for one in entries if one.kind == "agent" for key in one.parameters()}
        layers = [{key: one[key] for key in one.keys() - theirs} for one in (request.file, shared)]
        self.scoring_options = layered(RunOptions(), *layers, request.flags)
        self.judge: ModelSpec | None = judging.model if judging else None
        if judging and not request.options.judge_model:
            served = judging.roles.get(JUDGE_ROLE) or judging.roles.get("eval")
            self.judge = served[0] if served else self.judge or self.process.model

    def _judging(self, request: Request, entry: _Entry) -> ProcessSettings:
        """One judge serves all arms, untouched by the own settings of any."""
        model = request.options.judge_model
        plain = _Entry(entry.name, entry.kind, entry.code, {"model": model} if model else {})
        shared = [one for one in request.flags.get("set", []) if spelled(one).startswith("model.")]
        return _configs(request, plain, shared)[0].process()
