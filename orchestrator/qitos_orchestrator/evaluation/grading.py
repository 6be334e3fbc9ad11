"""Giving a row its scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from qitos.cluster.records import RunSpec
from qitos.core import jsontext
from qitos.core.agent import AgentModule
from qitos.core.decision import Decision
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.core.resources import raise_shortage
from qitos.core.text import shorten
from qitos.core.usage import Usage
from qitos.engine.engine import Engine
from qitos.engine.journal import fingerprint
from qitos.engine.runtime import runtime
from qitos.engine.sharing import Reader
from qitos.engine.workspace import Workspace
from qitos_orchestrator.assembly import Assembly
from qitos_orchestrator.evaluation.folder import Row, scorer_failed
from qitos_orchestrator.evaluation.graders import Function
from qitos_orchestrator.evaluation.majority import MOST_VOTES, scores_by_votes
from qitos_orchestrator.evaluation.samples import (
    Sample,
    SampleRunner,
    fatal_error,
    new_record,
)
from qitos_orchestrator.evaluation.scorers import Grade, Scorer
from qitos_orchestrator.evaluation.tally import is_out_of_budget

_EXTRACTED_CHARACTERS = 2000


@dataclass(frozen=True)
class _Marked:
    grade: Grade
    usage: Usage = Usage()  # noqa: RUF009  It is frozen.
    error: str | None = None


class _Scoring(AgentModule[Any, Any, Any]):
    def __init__(self, score: Callable[[], Grade], files: Workspace) -> None:
        super().__init__()
        self._score, self._files = score, files

    def decide(self, state: Any, observation: Any) -> Decision[Any]:
        current = runtime()
        if current.files.digest != self._files.digest:
            current.files = self._files.copied_to(current.files.blobs)
        return Decision.final(vars(self._score()))


@dataclass(frozen=True)
class Grader:
    sampler: SampleRunner
    scorers: Sequence[Scorer]
    judge: ModelSpec | None
    options: RunOptions
    """The environment of hidden tests, and the judge's prompts."""

    def with_old_runs(self) -> "Grader":
        """For when history may have runs of this evaluation after all."""
        return replace(self, sampler=replace(self.sampler, new=False))

    def scored(self, sample: Sample, row: Row) -> Row:
        """`row` with its scores, in place of any that it had."""
        if scorer_failed(row):
            row = row | {"status": row["run_status"], "error": None}
        earlier = row.get("voting") or {}
        row = {key: one for key, one in row.items() if key not in ("old_rules", "voting")}
        row |= {"target": sample.task.target, "scoring": sample.scoring}
        marks, of_votes = [_Marked(Grade(0.0))] * len(self.scorers), list[_Marked]()
        if not (row["error"] or row["stop_reason"] in ("truncated", "cancelled")):
            given = row["answer"], row["files"]
            marks = [self._mark(sample, n, *given) for n in range(len(self.scorers))]
            voting, of_votes = self._votes(sample, row, marks[0]) if sample.votes else (None, [])
            # A scorer that costs may fail by chance, and then its 0 would bend the curve.
            unsure = [marks[0], *of_votes] if self.scorers[0].may_cost else []
            if error := next((one.error for one in [*marks, *unsure] if one.error), None):
                row |= {"status": "failed", "error": error}
            if voting and not any(one.error for one in unsure):
                row["voting"] = voting
            elif earlier.get("scoring") == sample.scorings[0]:
                row["voting"] = earlier
        spent = sum((one.usage for one in [*marks, *of_votes]), Usage())
        row |= self._merged([one.grade for one in marks], bool(row["error"]))
        return row | {"scoring_usage": vars(spent)}

    def _merged(self, grades: list[Grade], failed: bool) -> Row:
        scores: dict[str, float] = {}
        ours = [one.name for one in self.scorers if not isinstance(one, Function)]
        for scorer, grade in zip(self.scorers, grades, strict=True):
            scores |= {scorer.name: grade.score} if scorer.name in ours else {}
            for name, score in (grade.named or {}).items():
                scores[f"{scorer.name}.{name}" if name in (*ours, *scores) else name] = score
        sought = next((one for one in grades if one.extracted or one.unanswered), grades[0])
        return {
            "score": grades[0].score,
            "scores": scores,
            "extracted": sought.extracted and shorten(sought.extracted, _EXTRACTED_CHARACTERS),
            "unanswered": sought.unanswered and not grades[0].score and not failed,
            "feedback": "\n".join(one.feedback for one in grades if one.feedback) or None,
        }

    def _votes(self, sample: Sample, row: Row, winner: _Marked) -> tuple[Row | None, list[_Marked]]:
        """What the first scorer would give a vote of each size, and the marks behind that."""
        history = self.sampler.driver.history
        if (stored := history.find(sample.run_id)) is None:
            return None, []
        state, nonce = stored.record.state, stored.record.nonce
        if state is None and (shared := stored.record.shared_state):
            state = Reader(lambda key: history.entry(nonce, key)).state(shared)
        drawn = (state or {}).get("samples")
        if not drawn or is_out_of_budget(row):  # Then some were never drawn.
            return None, []
        marks = {jsontext.dumps([row["answer"], row["files"]]): _Marked(winner.grade)}
        groups: dict[str, list[float]] = {}
        for vote in (one for one in drawn[:MOST_VOTES] if "ballot" in one):
            given = [vote["content"], vote.get("files", row["files"])]
            if (key := jsontext.dumps(given)) not in marks:
                marks[key] = self._mark(sample, 0, *given)
            groups.setdefault(vote["ballot"], []).append(marks[key].grade.score)
        scores = scores_by_votes([*groups.values()], min(len(drawn), MOST_VOTES))
        voting = {"n": len(drawn), "scores": scores, "scoring": sample.scorings[0]}
        return voting, list(marks.values())

    def _mark(self, sample: Sample, index: int, answer: Any, digest: str) -> _Marked:
        scorer, task = self.scorers[index], sample.task.for_scorer(index)
        files = Workspace(self.sampler.driver.history, digest)
        if scorer.journaled:
            return self._in_a_run(sample, index, answer, files)
        try:
            return _Marked(scorer.score(answer, task, files))
        except (Exception, SystemExit) as error:
            raise_shortage(error, users_code=True)
            return _Marked(Grade(0.0), error=f"The scorer raised {type(error).__name__}: {error}")

    def _in_a_run(self, sample: Sample, index: int, answer: Any, files: Workspace) -> _Marked:
        """A run apart from the method's, so that neither sees the other's journal or cost."""
        scorer, task, sampler = self.scorers[index], sample.task.for_scorer(index), self.sampler
        run_id = f"{sample.run_id}-{fingerprint([sample.scorings[index], answer, files.digest])}"
        record = sampler.answered(run_id)
        if record is None or record.status != "completed":
            options, store = self.options.model_copy(update=task.environment), sampler.driver.store
            # A set-up has the network, so it must run on the given files, and not on a model's.
            start = task.workspace(options.file_limits) if options.setup else files
            scored = sampler.driver.history.find(sample.run_id)
            spec = RunSpec(
                tags=scored.record.spec.tags if scored else {},
                task=f"Score {sample.run_id}",
                method=f"eval.{scorer.name}",
                in_python=True,
                options=options,
                files=start.digest,
                store=store.identify() if store else None,
                bulk=True,
                retention=0,
            )
            engine = Engine(_Scoring(lambda: scorer.score(answer, task, files), files))
            models = sampler.local.router(self.judge, {}) if self.judge else sampler.local.models
            assembly = Assembly(engine, models)
            record = sampler.drive(new_record(run_id, spec), files=start, assembly=assembly)
        if error := fatal_error(record, task):
            raise error
        if record.status == "completed":
            return _Marked(Grade(**record.answer), record.usage)
        cause = record.error["message"] if record.error else record.stop_reason
        return _Marked(Grade(0.0), record.usage, f"The scorer failed: {cause}")
