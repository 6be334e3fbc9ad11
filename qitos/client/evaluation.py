"""`qitos.evaluate`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from qitos.cluster.address import Address
from qitos.config.file import refuse_unknown
from qitos.core.errors import UsageError
from qitos.engine.catalog import module_of
from qitos.service.evaluation.evaluator import Evaluator
from qitos.service.evaluation.preview import preview
from qitos.service.evaluation.request import KEYWORDS


def evaluate(
    dataset: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    methods: Sequence[str | type | Mapping[str, Any]] | str | type | None = None,
    scorer: Sequence[str | Callable[..., Any]] | str | Callable[..., Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    model: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    cluster: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Do what `qitos eval` does, and return the content of `summary.json`.

    A method is a name, a class of agents, or a dict as in the YAML file. `settings` stands for
    `--set`, and `cluster` is a Redis URL or a `FakeCluster`. `options` are the other flags, such
    as `repeats=3`, `base_url=...` and `apps=[...]`. With `preview=True` it returns the first
    tasks instead, and calls no model.
    """
    refuse_unknown(options, KEYWORDS, "evaluate()")
    if not isinstance(model, str | Sequence | None):
        raise UsageError("Give the model by its name, with base_url= or config=.")
    listed = [methods] if isinstance(methods, str | type) else methods or ()
    named = [f"{module_of(one)}:{one.__name__}" if isinstance(one, type) else one for one in listed]
    arguments = options | {"dataset": dataset, "methods": named or None, "scorer": scorer}
    arguments |= {"out": out, "model": model, "set": settings or {}}
    if cluster is not None:
        arguments["redis"] = Address.of(cluster).full_url
    if options.get("preview"):
        return preview(arguments)
    with Evaluator(arguments, getattr(cluster, "local", None)) as evaluator:
        evaluator.work()
        return evaluator.summary
