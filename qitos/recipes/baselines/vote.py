"""Self-consistency (Wang et al. 2023, arXiv 2203.11171): the commonest of n answers."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import SkipValidation

from qitos.core.checked import NonNegative, PositiveCount, checked
from qitos.core.prompts import Prompts
from qitos.core.text import as_text
from qitos.engine.routing import Roles
from qitos.kit.answers import ballot
from qitos.recipes.baselines.sampler import Sampler, SamplingState

PROMPTS = Prompts(__file__)


class VoteAgent(Sampler):
    name = "vote"
    role = "vote.sample"
    description = "Answers several times and takes the majority. For a short, exact answer."
    role_names = ("vote.sample",)

    @checked
    def __init__(
        self,
        llm: Any = None,
        roles: SkipValidation[Roles | None] = None,
        tools: Sequence[Callable[..., Any]] = (),
        n: PositiveCount = 5,
        temperature: NonNegative | None = None,
    ) -> None:
        super().__init__(llm, roles, tools, n, temperature)

    def build_system_prompt(self, state: SamplingState) -> str:
        return PROMPTS.render("vote_with_tools" if self.toolset.tools else "vote")

    def choose(self, state: SamplingState) -> int | None:
        """The first sample of the largest group. Of equal groups, the one that began first."""
        voters = {n: row for n, row in enumerate(state.samples) if row.get("content") is not None}
        for row in voters.values():
            row["ballot"] = ballot(as_text(row["content"]))
        state.votes = dict(Counter(row["ballot"] for row in voters.values()).most_common())
        return max(voters, key=lambda n: state.votes[voters[n]["ballot"]], default=None)
