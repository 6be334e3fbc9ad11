"""A Mixture-of-Agents from a list of models."""

from collections.abc import Sequence
from typing import Any

from qitos.core.model import LLM
from qitos.recipes.moa.agent import MoAOrchestrator


def build_moa_system(
    llm: LLM | None = None,
    *,
    proposers: Sequence[LLM] = (),
    aggregator: LLM | None = None,
    **parameters: Any,
) -> MoAOrchestrator:
    """An agent with one proposer for each of `proposers`. `parameters` are `MoAOrchestrator`'s.

    `llm` serves every other role. Without it the aggregator does, or else the first proposer.
    """
    roles = dict(parameters.pop("roles", None) or {})
    if proposers:
        roles["moa.propose"] = list(proposers)
        parameters.setdefault("proposer_count", len(proposers))
    if aggregator is not None:
        roles["moa.aggregate"] = aggregator
    default = next((one for one in (llm, aggregator, *proposers) if one is not None), None)
    return MoAOrchestrator(default, roles=roles, **parameters)
