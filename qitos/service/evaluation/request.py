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
from qitos_orchestrator.evaluation.dataset import USUAL_COLUMNS, DataSet
from qitos_orchestrator.evaluation.throttle import WIDEST


def listed(given: Any) -> list[Any]:
    """One, several, or several in one text with commas."""
    items = given if isinstance(given, list | tuple) else [given] if given else []
    return [part for one in items for part in (one.split(",") if isinstance(one, str) else [one])]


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
    total_cost_budget: float | None = Field(default=None, gt=0)
    window: int | None = Field(default=None, gt=0, le=WIDEST)
    drivers: int | None = Field(default=None, gt=0, le=MOST_PROCESSES)


KEYWORDS = {
    *ARGUMENTS - INTERNAL - {"method", "agent"},
    *Options.model_fields,
    *("agents", "detach", "rescore", "retry_errors"),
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
        self.agents, self.models = (
            listed(flags.pop("agents", None)),
            listed(flags.pop("model", None)),
        )
        if self.agents:
            own.pop("methods", None)
        own |= {key: flags.pop(key) for key in Options.model_fields if key in flags}
        self.options = options = validated(Options, own, "the evaluation's settings")
        self.detach = bool(flags.pop("detach", False))
        self.revision = bool(flags.pop("rescore", False)), bool(flags.pop("retry_errors", False))
        self.assigned = assignments(flags)
        self.arguments, self.file = flags, file
        if options.dataset is None:
            raise UsageError("Give a DATASET, or a YAML file that has a `dataset`.")
        if options.out is None:
            raise UsageError("Give --out DIR, the folder for the results.")
        if not (
            options.scorer is None or isinstance(options.scorer, str) or callable(options.scorer)
        ):
            raise UsageError("The scorer must be a name, or module:function.")
        self.out = expanded(options.out)

    def data_set(self) -> DataSet:
        options, source = self.options, self.options.dataset
        named = {role: getattr(options, f"{role}_column") for role in USUAL_COLUMNS}
        columns = {role: name for role, name in named.items() if name}
        if isinstance(source, str | os.PathLike):
            path = expanded(source)
            return DataSet(path, columns, options.limit, path.parent, (path, self.out))
        if isinstance(source, dict) or not isinstance(source, Iterable):
            raise UsageError("The dataset must be a path, or a list of rows.")
        hidden = tuple(filter(None, (self._config, self.out)))
        return DataSet(source, columns, options.limit, self._base, hidden)
