"""The settings that only an evaluation has, from its flags and its YAML file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from qitos.config.arguments import INTERNAL, Arguments, assignments
from qitos.config.file import read_config, validated
from qitos.config.reading import ARGUMENTS
from qitos.core.errors import UsageError
from qitos.core.tuning import MOST_PROCESSES
from qitos.engine.disk import expanded
from qitos.service.evaluation.sweeps import sweeps
from qitos_orchestrator.evaluation.choices import Reading
from qitos_orchestrator.evaluation.columns import COMMANDS, NAMEABLE
from qitos_orchestrator.evaluation.dataset import DataSet
from qitos_orchestrator.evaluation.folder import Folder
from qitos_orchestrator.evaluation.row_reader import Posing
from qitos_orchestrator.evaluation.template import template_text
from qitos_orchestrator.evaluation.throttle import WIDEST


def listed(given: Any) -> list[Any]:
    """One, several, or several in one text with commas."""
    items = given if isinstance(given, list | tuple) else [given] if given else []
    return [part for one in items for part in (one.split(",") if isinstance(one, str) else [one])]


def _names(given: str | list[str]) -> list[str]:
    """Of columns, which may have commas in them."""
    return [given] if isinstance(given, str) else given


class Options(BaseModel):
    dataset: Any = None
    methods: Any = None
    scorer: Any = None
    judge_model: str | None = None
    out: Path | None = None
    repeats: int = Field(default=1, gt=0, le=10_000)
    limit: int | None = Field(default=None, gt=0)
    input_column: str | None = None
    target_column: str | None = None
    id_column: str | None = None
    files_column: str | None = None
    setup_column: str | None = None
    image_column: str | None = None
    verify_column: str | None = None
    leave_out: str | list[str] = []
    template: str | Path | None = None
    oracle: bool = False
    targets_are: Reading | None = None
    visible_tests: int = Field(default=0, ge=0)
    group_by: str | list[str] = []
    sweep: Any = None
    share_calls: bool = False
    score_votes: bool = False
    total_cost_budget: float | None = Field(default=None, gt=0)
    window: int | None = Field(default=None, gt=0, le=WIDEST)
    drivers: int | None = Field(default=None, gt=0, le=MOST_PROCESSES)


KEYWORDS = {
    *ARGUMENTS - INTERNAL - {"method", "agent"},
    *Options.model_fields,
    *("agents", "detach", "rescore", "retry_errors", "preview"),
}


class Request:
    """`arguments` and `file` hold what is left for the `Settings` of each arm."""

    def __init__(self, given: Arguments) -> None:
        flags = {name: value for name, value in given.items() if value is not None}
        if str(flags.get("dataset")).lower().endswith((".yaml", ".yml")):
            if "config" in flags:
                raise UsageError("Give one YAML file: either as DATASET or with --config.")
            flags["config"] = str(flags.pop("dataset"))
        path = flags.get("config") or os.environ.get("QITOS_CONFIG")
        file = read_config(path) if path else {}
        self._config = expanded(path) if path else None
        base = self._config.parent if self._config else Path()
        own = {key: file.pop(key) for key in Options.model_fields if key in file}
        for key in ("dataset", "out"):
            if isinstance(own.get(key), str):
                own[key] = base / expanded(own[key])
        self._base = Path() if "dataset" in flags else base
        self._template_base = Path() if "template" in flags else base
        self.agents, self.models = (
            listed(flags.pop("agents", None)),
            listed(flags.pop("model", None)),
        )
        if self.agents:
            own.pop("methods", None)
        own |= {key: flags.pop(key) for key in Options.model_fields if key in flags}
        self.options = options = validated(Options, own, "the evaluation's settings")
        self.detach = bool(flags.pop("detach", False))
        self.rescore = bool(flags.pop("rescore", False))
        self.retry_errors = bool(flags.pop("retry_errors", False))
        preview = flags.pop("preview", False)
        self.assigned = assignments(flags)
        self.sweeps = sweeps(options.sweep, self.assigned)
        self.group_by = _names(options.group_by)
        self.arguments, self.file = flags, file
        if options.dataset is None:
            raise UsageError("Give a DATASET, or a YAML file that has a `dataset`.")
        if options.out is None and not preview:
            raise UsageError("Give --out DIR, the folder for the results.")
        self.out = options.out and expanded(options.out)

    @property
    def scorers(self) -> list[Any]:
        return listed(self.options.scorer)

    def _posing(self) -> Posing:
        options = self.options
        named = {role: getattr(options, f"{role}_column") for role in NAMEABLE}
        columns = {role: name for role, name in named.items() if name}
        template = options.template and template_text(str(options.template), self._template_base)
        asks_for_more = template or options.visible_tests or columns.keys() & COMMANDS
        stored = Folder(self.out).manifest() if self.out and not asks_for_more else None
        return Posing(
            *(columns, _names(options.leave_out), template or None, options.oracle),
            *(options.targets_are, options.visible_tests),
            partial=bool(stored and stored.partial_questions),
        )

    def data_set(self) -> DataSet:
        options, source = self.options, self.options.dataset
        holder = self._config
        if isinstance(source, str | os.PathLike):
            holder = source = expanded(source)
        elif isinstance(source, dict) or not isinstance(source, Iterable):
            raise UsageError("The dataset must be a path, or a list of rows.")
        base = source.parent if isinstance(source, Path) else self._base
        hidden = tuple(filter(None, (holder, self.out)))
        return DataSet(source, self._posing(), options.limit, base, hidden)
