"""The orchestrator: keeps the ledgers, and hands each round's assignments to specialists."""

from collections.abc import Callable, Sequence
from typing import Any

from qitos.core.agent import AgentModule
from qitos.core.decision import BLOCKED, Decision, Failure
from qitos.core.errors import UsageError
from qitos.core.model import LLM
from qitos.engine import events
from qitos.engine.critic import Critic
from qitos.engine.jobs import Job
from qitos.engine.routing import Roles
from qitos.engine.runtime import runtime
from qitos.kit import judging
from qitos.kit.listing import file_listing
from qitos.kit.specialists.team import BUILT_IN, Specialist, Team
from qitos.recipes.magentic_one.critic import ProgressCritic
from qitos.recipes.magentic_one.ledger import Facts, Plan, ProgressLedger, ledger_for, score_round
from qitos.recipes.magentic_one.prompting import CHECK, PROMPTS, ask, continued, prompt, system
from qitos.recipes.magentic_one.state import MagenticOneState
from qitos.recipes.methods import METHODS


def _member(given: Specialist) -> Specialist:
    """A method's name stands for that method, and `-` for `_`."""
    if not isinstance(given, str):
        return given
    if (name := given.strip().lower().replace("-", "_")) in BUILT_IN:
        return name
    methods = {method.name: method for method in METHODS.values()}
    if name not in methods:
        known = ", ".join([*BUILT_IN, *methods])
        raise UsageError(f"There is no specialist {given!r}. The built-in ones: {known}.")
    return methods[name]


class MagenticOneOrchestrator(AgentModule[MagenticOneState, dict[str, Any], Job]):
    name = "magentic_one"
    description = "Leads a team of its own through a task of many steps."
    role_names = ("magentic.facts", "magentic.plan", "magentic.progress", "magentic.final")
    makes_plan = True
    lane = "driver"

    def __init__(
        self,
        llm: LLM | None = None,
        specialists: Sequence[Specialist] = tuple(BUILT_IN),
        tools: Sequence[Callable[..., Any]] = (),
        roles: Roles | None = None,
        verify: judging.Verifier | None = None,
    ) -> None:
        super().__init__(llm=llm, roles=roles)
        self.team = Team(map(_member, specialists), tools)
        self.verify = judging.usable(verify)

    def init_state(self, task: str, **kwargs: Any) -> MagenticOneState:
        return MagenticOneState(task=task)

    def default_critics(self) -> Sequence[Critic]:
        return [ProgressCritic()]

    def needs(self) -> Sequence[Any]:
        return [*self.team.needs(), *judging.needed_for(self.verify)]

    def decide(self, state: MagenticOneState, observation: dict[str, Any]) -> Decision[Job]:
        advice = observation.get("instruction")
        if state.needs_plan:
            self._plan(state, advice)
            advice = None
        state.blocked = None  # A critic of the user's own may have sent it back to work.
        ledger = self._progress(state, advice)
        if ledger.is_request_satisfied:
            return self._conclude(state, ledger)
        if ledger.is_blocked:
            state.blocked = ledger.reasoning
            answer = PROMPTS.render("blocked", reason=ledger.reasoning)
            return Decision.final(answer, meta={BLOCKED: ledger.reasoning})
        score = score_round(state, ledger)
        meta = {"score": score, "assignments": [one.model_dump() for one in ledger.assignments]}
        if state.stalls_after(score) >= state.max_stalls:
            return Decision.wait(ledger.reasoning, meta)  # The plan is about to be dropped.
        jobs = [
            self.team.job(
                one.specialist,
                prompt("brief", state, instruction=one.instruction),
                one.specialist in state.native_callers,
            )
            for one in ledger.assignments
        ]
        return Decision.act(jobs, ledger.reasoning, meta)

    def reduce(
        self, state: MagenticOneState, observation: dict[str, Any], decision: Decision[Job]
    ) -> MagenticOneState:
        if decision.mode != "act":
            return state
        assignments, results = decision.meta["assignments"], observation["action_results"]
        for assignment, result in zip(assignments, results, strict=True):
            if isinstance(result, Failure):
                result = {"report": str(result), "succeeded": False}
            turn = assignment | result
            if turn.pop("has_called", False) and turn["specialist"] not in state.native_callers:
                state.native_callers.append(turn["specialist"])
            state.transcript.append(turn)
            if result["succeeded"]:
                state.completed_tasks.append(assignment["instruction"])
                state.latest_report = result["report"]
        if conflicts := observation.get("conflicts"):
            state.transcript[-1]["report"] += "\n" + PROMPTS.render(
                "conflicts", conflicts=conflicts
            )
        state.current_subtask = "; ".join(one["instruction"] for one in assignments)
        state.specialist_calls += len(assignments)
        state.last_round = len(assignments)
        return state

    def best_answer(self, state: MagenticOneState) -> str | None:
        if state.stop_reason in ("max_steps", "critic_stop"):
            return self._answer(state, finished=False)
        return state.latest_report

    def _plan(self, state: MagenticOneState, advice: str | None) -> None:
        """Write the task ledger. A failed transcript informs it, and only then is dropped."""
        if state.check_notice is None:
            state.check_notice = judging.check_notice(self.verify)
        state.setting = {"team": self.team.described(), "files": file_listing()}
        again = "_again" if state.replan_count else ""
        state.fact_bank = ask("magentic.facts", prompt(f"facts{again}", state), Facts, state).facts
        state.task_ledger = _approved_plan(prompt(f"plan{again}", state, advice=advice), state)
        state.setting["facts"] = list(state.fact_bank)
        state.transcript, state.ledgers, state.last_round, state.needs_plan = [], [], 0, False
        runtime().note(events.Planned(facts=state.fact_bank, steps=state.task_ledger))

    def _progress(self, state: MagenticOneState, advice: str | None) -> ProgressLedger:
        request = continued("progress", state, advice=advice)
        ledger = ask("magentic.progress", request, ledger_for(tuple(self.team.descriptions)), state)
        said = {"reply": ledger.model_dump_json(), "turns": len(state.transcript), "advice": advice}
        state.ledgers.append(said)
        state.fact_bank = list(dict.fromkeys([*state.fact_bank, *ledger.new_facts]))
        runtime().note(events.Ledger(**ledger.model_dump(exclude={"is_blocked"})))
        return ledger

    def _conclude(self, state: MagenticOneState, ledger: ProgressLedger) -> Decision[Job]:
        """Answer, unless the user's check fails: that is a stall, and the team reads its output."""
        answer = self._answer(state, finished=True)
        if self.verify:
            check = judging.verify(self.verify, state.task, answer)
            state.checks.append({"answer": answer} | check.model_dump())
            if check.score < 1:
                asked = PROMPTS.render("check", answer=answer)
                turn = {"specialist": CHECK, "instruction": asked, "report": check.feedback}
                state.transcript.append(turn | {"succeeded": False})
                state.last_round = 1
                return Decision.wait("The check failed.", {"score": 0.0})
        return Decision.final(answer, ledger.reasoning)

    def _answer(self, state: MagenticOneState, finished: bool) -> str:
        request = continued("final", state, finished=finished)
        answer = runtime().ask("magentic.final", request, system=system(state))
        return answer or state.latest_report or ""


def _approved_plan(request: str, state: MagenticOneState) -> list[str]:
    while True:
        steps = ask("magentic.plan", request, Plan, state).steps
        shown = "\n".join(steps)
        verdict = runtime().review("plan", shown)
        if verdict.approved:
            edited = [line.strip() for line in verdict.text.splitlines() if line.strip()]
            return steps if verdict.text == shown else edited
        request += "\n\n" + PROMPTS.render("rejected", plan=shown, reason=verdict.text)
