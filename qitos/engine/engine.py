"""The one loop: check the budget, decide, act, reduce, ask the critics, check for a stop."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from qitos.core.agent import AgentModule
from qitos.core.decision import BLOCKED, Action, Decision
from qitos.core.errors import BudgetExceeded, TruncatedReply, UsageError
from qitos.core.history import History, HistoryPolicy
from qitos.core.host import HostSettings
from qitos.core.keywords import first_state, particulars_in
from qitos.core.memory import MemoryRecord
from qitos.core.options import RunOptions
from qitos.core.particulars import Particulars
from qitos.core.prompts import check_overrides
from qitos.core.state import StateSchema
from qitos.core.tool import ToolRegistry
from qitos.core.usage import Usage
from qitos.core.watchdog import Watch
from qitos.engine import events, hooks
from qitos.engine.answering import answered
from qitos.engine.budget import RuntimeBudget
from qitos.engine.conversation import Conversation
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.engine.deciding import next_decision
from qitos.engine.inline import inline_runtime
from qitos.engine.inputs import Files, check_task
from qitos.engine.jobs import Job
from qitos.engine.result import EngineResult as EngineResult
from qitos.engine.result import StepRecord as StepRecord
from qitos.engine.routing import Router
from qitos.engine.runtime import Runtime, activated, active_runtime

StateT = TypeVar("StateT")


class Engine(Generic[StateT]):
    def __init__(
        self,
        agent: AgentModule[StateT, Any, Any],
        budget: RuntimeBudget | None = None,
        critics: Sequence[Critic] | None = None,
        history_policy: HistoryPolicy | None = None,
    ) -> None:
        self.agent = agent
        self.budget = budget or RuntimeBudget()
        self.critics = list(critics or agent.default_critics())
        self.history_policy = history_policy
        self._handovers: list[Handover] = []

    def handing_over(self, handover: "Handover") -> "Engine[StateT]":
        """This engine until `handover.step`, which is how a fork replays its parent's steps."""
        forked = copy.copy(self)
        earlier = [one for one in self._handovers if one.step < handover.step]
        # As with its settings, a fork keeps the instructions of the forks that it replaces.
        added = [one.instruction for one in [*self._handovers[len(earlier) :], handover]]
        instruction = "\n\n".join(filter(None, added))
        forked._handovers = [*earlier, replace(handover, instruction=instruction)]
        return forked

    def run(
        self,
        task: str,
        *,
        cluster: Any = None,
        files: Files | None = None,
        run_id: str | None = None,
        host: HostSettings | None = None,
        **state_options: Any,
    ) -> EngineResult[StateT]:
        """Run here, or with jobs on `cluster`: a Redis URL or a `FakeCluster`.

        `options=RunOptions(...)`, `output=`, `context=` and `tags=` are the run's. Other keywords
        go to the agent's `init_state`. Called from inside another run, this is a part of that run
        and shares its files.
        """
        check_task(task)
        ours = isinstance(state_options.get("options"), RunOptions)
        options: RunOptions = state_options.pop("options") if ours else RunOptions()
        check_overrides(options.prompts)
        asked, outer = particulars_in(state_options, self.agent), active_runtime()
        if cluster is not None or (options.has_environment and not outer):
            from qitos.client import run_engine

            given = (cluster, files, run_id, host, state_options, options, asked)
            result = run_engine(self, task, *given)
        elif outer:
            limited = self.budget.limits_spending or self.budget.max_seconds
            if files or run_id or host or ours or limited or asked.context or asked.tags:
                raise UsageError(
                    "A run inside another has the outer run's files, host, options, context, tags, "
                    "run_id and budget, apart from max_steps. Give these to the outer run."
                )
            inner = outer.inner(outer.next_path())
            try:
                result = self._answer(inner, task, asked, state_options)
            except Exception:
                outer.adopt_failures(inner)
                raise
            inner.confirm_failures()
            outer.files = inner.files
        else:
            result = self._run_inline(task, files, run_id, host, state_options, options, asked)
        if asked.typed and result.answer is not None:
            result.answer = asked.typed.value_of(result.answer)
        return result

    def _run_inline(
        self,
        task: str,
        files: Files | None,
        run_id: str | None,
        host: HostSettings | None,
        state_options: dict[str, Any],
        options: RunOptions,
        asked: Particulars,
        prepare: Callable[[Runtime], None] = lambda root: None,
    ) -> EngineResult[StateT]:
        given: dict[str, Any] = {"files": files, "host": host, "run_id": run_id, "options": options}
        with inline_runtime(**given, budget=self.budget, context=asked.context) as root:

            def work() -> EngineResult[StateT]:
                prepare(root)
                return self._answer(root, task, asked, state_options)

            if spans := root.session.spans:
                return spans.inline(self.agent.name, asked.tags, work, root.session.journal.spent)
            return work()

    def _answer(
        self, runtime: Runtime, task: str, asked: Particulars, state_options: dict[str, Any]
    ) -> EngineResult[StateT]:
        return answered(runtime, partial(self.run_in, runtime, **state_options), task, asked.typed)

    def run_in(self, runtime: Runtime, task: str, **state_options: Any) -> EngineResult[StateT]:
        runtime.models = runtime.models.overlaid(self.agent.llm, self.agent.roles)
        if runtime.session.budget.max_cost is not None:
            runtime.models.require_prices()
        with activated(runtime):
            return _Run(self, runtime, task, state_options).to_the_end()


@dataclass(frozen=True)
class Handover:
    step: int
    engine: Engine[Any]
    models: Router
    instruction: str | None


class _Run(Generic[StateT]):
    def __init__(
        self, engine: Engine[StateT], runtime: Runtime, task: str, options: dict[str, Any]
    ) -> None:
        self.agent, self.critics = engine.agent, engine.critics
        self.runtime, self.task = runtime, task
        self.handovers = {one.step: one for one in engine._handovers}
        self.session = runtime.session
        if self.handovers:  # Nobody is asked to approve what a fork's parent has already done.
            runtime.session = replace(self.session, review=())
        history = self.agent.history if self.agent.history is not None else History()
        history.reset()
        self.conversation = Conversation(history, engine.history_policy)
        self.state: StateT = first_state(self.agent.init_state, task, options)
        self._configure(engine.budget.max_steps)
        self.observation: dict[str, Any] = {"task": task, "step": 0, "action_results": []}
        self.records: list[StepRecord] = []
        self.last_answer: Any = None
        self._remember("task", task)

    @property
    def tools(self) -> ToolRegistry:
        """Looked up at each use, since any hook may give the agent other tools."""
        tools: ToolRegistry | None = getattr(self.agent, "tool_registry", None)
        return ToolRegistry() if tools is None else tools

    def to_the_end(self) -> EngineResult[StateT]:
        try:
            ending = None
            with Watch(self.runtime.cancel, last_words=self._with_result):
                while ending is None:
                    if handover := self.handovers.get(len(self.records) + 1):
                        self._hand_over(handover)
                    ending = self._step() if self._has_steps() else self._end("max_steps", False)
            self.runtime.confirm_failures()  # The run went past these, though no call followed.
            return ending
        except TruncatedReply as error:
            self.runtime.warn(str(error))
            return self._end("truncated", complete=False, fallback=error.details["text"] or None)
        except BudgetExceeded as error:
            if self.runtime.path:
                raise  # A part cut short must not be journaled as that part's result.
            return self._out_of_budget(error)

    def _out_of_budget(self, error: BudgetExceeded) -> EngineResult[StateT]:
        fallback = next((one for one in error.finished if isinstance(one, str)), None)
        return self._end(f"{error.details['budget']}_budget", False, fallback)

    def _with_result(self, reason: BaseException) -> BaseException:
        if isinstance(reason, BudgetExceeded) and not self.runtime.path:
            with activated(self.runtime):
                reason.result = self._out_of_budget(reason)
        return reason

    def _hand_over(self, to: Handover) -> None:
        old, self.agent, self.critics = self.agent, to.engine.agent, to.engine.critics
        self.agent.memory, self.agent.history = old.memory, old.history
        if to.step == max(self.handovers):
            self.runtime.session = self.session
        self.runtime.models = to.models.overlaid(self.agent.llm, self.agent.roles)
        # A field that differs between the two agents' initial states is a changed parameter.
        beginnings: list[Any] = []
        for agent in (old, self.agent):
            with activated(self.runtime.inner("0.0")):
                state = agent.init_state(self.task)
                beginnings.append(getattr(state, "__dict__", state))
        before, after = beginnings
        hooks.merge(self.state, {key: after[key] for key in after if before.get(key) != after[key]})
        self._configure(to.engine.budget.max_steps)
        if to.instruction:
            self.task = self.observation["task"] = f"{self.task}\n\n{to.instruction}"
            hooks.mirror(self.state, task=self.task)
            self.conversation.add(to.instruction)

    def _configure(self, step_limit: int | None) -> None:
        self.step_limit = step_limit
        if step_limit is not None:
            hooks.mirror(self.state, max_steps=step_limit)
        for critic in self.critics:
            critic.setup(self.state)

    def _has_steps(self) -> bool:
        limit = self.step_limit or hooks.read(self.state, "max_steps")
        return len(self.records) < (StateSchema.max_steps if limit is None else limit)

    def _step(self) -> EngineResult[StateT] | None:
        decision = self._decide()
        results, conflicts = self._act(decision)
        self.conversation.observe(results)
        self.observation = {
            "task": self.task,
            "step": len(self.records) + 1,
            "action_results": results,
            "conflicts": conflicts,
        }
        is_final = decision.mode == "final"
        if is_final:
            hooks.mirror(self.state, final_result=decision.final_answer)
            self.last_answer = decision.final_answer
        returned = hooks.call_hook(
            self.agent,
            "reduce",
            state=self.state,
            observation=self.observation,
            decision=decision,
            action_results=results,
        )
        self.state = hooks.reduced(self.state, returned)
        verdict = self._judge(decision, results)
        self._record(decision, results, verdict)

        if (answer := hooks.read(self.state, "final_result")) is not None:
            self.last_answer, is_final = answer, True
        if verdict and verdict.action == "retry":
            hooks.mirror(self.state, final_result=None)
            self.observation["instruction"] = verdict.instruction_patch
            return None
        if is_final and BLOCKED in decision.meta:
            return self._end("blocked", complete=False, answered=True)
        stopped = verdict is not None and verdict.action == "stop"
        if verdict and stopped and verdict.incomplete:
            return self._end("critic_stop", complete=False, answered=is_final)
        if is_final:
            return self._end("final", complete=True, answered=True)
        if stopped or self.agent.should_stop(self.state):
            return self._end("critic_stop" if stopped else "should_stop", complete=True)
        return None

    def _decide(self) -> Decision[Any]:
        values = {"state": self.state, "observation": self.observation, "task": self.task}
        decision: Decision[Any] | None = hooks.call_hook(self.agent, "decide", **values)
        if decision is not None:
            return decision
        system = hooks.call_hook(self.agent, "build_system_prompt", **values)
        prompt = hooks.call_hook(self.agent, "prepare", **values)
        agent, said = self.agent, self.conversation
        said.watch_system(agent.role, system)
        turns = said.turns(self.task, prompt, self.observation.get("instruction"))
        decision, turn = next_decision(
            agent.role, system, turns, self.tools, agent.model_parser, agent.temperature
        )
        said.replied(turn)
        return decision

    def _act(self, decision: Decision[Any]) -> tuple[list[Any], list[str]]:
        actions = decision.actions if decision.mode == "act" else []
        if all(isinstance(action, Action) for action in actions):
            return [self.runtime.call_tool(self.tools, action) for action in actions], []
        if not all(isinstance(action, Job) for action in actions):
            raise UsageError("A decision's actions must be all `Action`s or all jobs.")
        results = self.runtime.fan_out(actions)
        branches = [result.files for result in results if not result.error]
        self.runtime.files, conflicts = self.runtime.files.merged(branches)
        for conflict in conflicts:
            self.runtime.warn(str(conflict))
        return [result.outcome for result in results], [str(one) for one in conflicts]

    def _judge(self, decision: Decision[Any], results: list[Any]) -> CriticResult | None:
        verdict = None
        for critic in self.critics:
            verdict = critic.evaluate(self.state, decision, results)
            hooks.merge(self.state, verdict.state_patch)
            if verdict.action != "continue":
                break
        return verdict

    def _record(
        self, decision: Decision[Any], results: list[Any], verdict: CriticResult | None
    ) -> None:
        self._remember("thought", decision.rationale)
        for action, result in zip(decision.actions, results, strict=False):
            self._remember("action", str(action))
            self._remember("observation", result)
        self._remember("answer", decision.final_answer)
        self.records.append(StepRecord(len(self.records) + 1, decision, results, verdict))
        hooks.mirror(self.state, current_step=len(self.records))
        shown = ("action", "score", "reason")
        judged = {name: getattr(verdict, name) for name in shown} if verdict else None
        step, calls = len(self.records), self.runtime.calls
        self.runtime.note(events.Step(step=step, mode=decision.mode, verdict=judged, calls=calls))

    def _remember(self, role: str, content: Any) -> None:
        if self.agent.memory is not None and content is not None:
            self.agent.memory.append(MemoryRecord(role, content, len(self.records)))

    def _end(
        self, reason: str, complete: bool, fallback: Any = None, answered: bool = False
    ) -> EngineResult[StateT]:
        hooks.mirror(self.state, stop_reason=reason)
        best = None if answered else self.agent.best_answer(self.state)
        answer = next((one for one in (best, self.last_answer, fallback) if one is not None), None)
        hooks.mirror(self.state, final_result=answer)
        session = self.runtime.session
        return EngineResult(
            self.state,
            answer,
            "completed" if complete else "incomplete",
            reason,
            self.records,
            session.run_id,
            Usage() if self.runtime.path else session.journal.spent(),
            self.runtime.files,
        )
