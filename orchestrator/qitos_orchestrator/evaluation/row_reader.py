"""One row as a task: what the model gets, and what each scorer does."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.config.file import validated
from qitos.core.errors import UsageError
from qitos.core.options import RunOptions
from qitos.core.text import counted
from qitos.engine.inputs import check_task
from qitos.engine.journal import jsonable
from qitos_orchestrator.evaluation.attachments import RowFiles, require_apart, without_content
from qitos_orchestrator.evaluation.choices import Evidence, Reading
from qitos_orchestrator.evaluation.code_scorer import Code, Command, function_hint, visible_tests
from qitos_orchestrator.evaluation.columns import (
    INPUTS,
    Columns,
    Layout,
    Wanted,
    cell,
    spelled,
)
from qitos_orchestrator.evaluation.older_questions import as_first_asked
from qitos_orchestrator.evaluation.question import Question, chat_in, pose, text_of_message
from qitos_orchestrator.evaluation.scorers import Choice, Scorer
from qitos_orchestrator.evaluation.survey import Survey, holds
from qitos_orchestrator.evaluation.targets import chosen, several
from qitos_orchestrator.evaluation.tasks import Task
from qitos_orchestrator.evaluation.template import Template

_SURVEYED_ROWS = 100
_NAMES_ONLY = "From the tests it gets only the names that they call."
_PARTIAL = (
    "An older qitos began this folder, and left a part of each question out. Its tasks stay as "
    "they were asked. For the whole question, choose a new --out."
)


@dataclass(frozen=True)
class Posing:
    """The user's say in how rows become tasks."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's names for any of `columns.NAMEABLE`."""
    left_out: Sequence[str] = ()
    template: str | None = None
    oracle: bool = False
    """The template may show the target."""
    targets_are: Reading | None = None
    visible_tests: int = 0
    partial: bool = False
    """As in a folder below format 4, whose questions are the input and any list of choices."""


class RowReader:
    def __init__(self, posing: Posing, scorers: Sequence[Scorer], files: RowFiles) -> None:
        self.survey = Survey()
        self._posing, self._scorers, self._files = posing, scorers, files
        self._template = Template(posing.template) if posing.template else None
        self._reading: Reading = posing.targets_are or "letters"
        self._numbers_itself: bool | None = None
        kinds = list(map(type, scorers))
        self._wants_choices = Choice in kinds
        self._evidence = Evidence(self._wants_choices)
        self._code = kinds.index(Code) if Code in kinds else None
        if posing.visible_tests and self._code is None:
            raise UsageError("--visible-tests needs --scorer code.")
        wanted = [Wanted(one.target_columns, one.needs_target) for one in scorers]
        self._columns = Columns(
            posing.columns,
            (*INPUTS, "text") if Code in kinds else INPUTS,  # `text` is MBPP's.
            wanted,
            left_out=posing.left_out,
            needs_input=not self._template,
            runs_commands=Command in kinds,
        )
        first_ranks = [replace(one, targets=one.targets[:1]) for one in wanted]
        self._partial = Columns(posing.columns, INPUTS[:1], first_ranks) if posing.partial else None

    def recognise(self, cells: list[str]) -> int:
        named = self._template.names(cells) if self._template else 0
        return (self._partial or self._columns).recognise(cells) + named

    @property
    def needs_evidence(self) -> bool:
        """Whether it matters which choice a target names, and the user has not said."""
        undecided = not (self._posing.targets_are or self._partial)
        return undecided and any(not one.takes_raw_target for one in self._scorers)

    def weigh(self, row: Any) -> bool:
        """Whether further rows could tell more."""
        with suppress(UsageError):  # It is refused in its turn.
            row, layout, _ = self._laid_out(row, self._columns)
            choices = self._question(row, layout, strict=False).choices
            column = next(filter(None, layout.targets), None)
            if choices and choices.has_letters and column:
                self._evidence.add(choices, row[column])
                return not self._evidence.is_enough
        return False

    def settle(self) -> None:
        self._reading, remark = self._evidence.verdict()
        self.survey.remarks |= dict.fromkeys(filter(None, [remark]))

    def finish(self) -> None:
        """What only all the rows together can show."""
        self._files.require_all_or_none()
        for column, name in self._files.missing.items():
            said = f"The model did not get the files in {column}, such as {name!r:.80}"
            self.survey.caveats[f"{said}: they are not beside the data set."] = None
        known = set(map(spelled, self.survey.columns))
        named = {f"--{role}-column": one for role, one in self._posing.columns.items()}
        for flag, name in [*named.items(), *(("--leave-out", n) for n in self._posing.left_out)]:
            if spelled(name) not in known:
                columns = ", ".join(map(repr, self.survey.columns))
                raise UsageError(f"There is no column {name!r} among {columns:.300}. Check {flag}.")

    def task(self, row: Any, number: int) -> Task:
        if self._partial is None:
            task = self._whole(row, number, self.survey)
        else:
            task = self._as_first_asked(row, number, self._partial)
            if number <= _SURVEYED_ROWS:
                whole = Survey()
                with suppress(UsageError):
                    self._whole(row, number, whole)
                if whole.seen - self.survey.seen or _NAMES_ONLY in whole.remarks:
                    self.survey.caveats[_PARTIAL] = None
        check_task(task.input)
        return task

    def _laid_out(self, row: Any, columns: Columns) -> tuple[dict[str, Any], Layout, str | None]:
        """The row without a chat's last reply, its layout, and that reply, which is a target."""
        if not isinstance(row, Mapping):
            row = jsonable(row)
        if not isinstance(row, Mapping):
            raise UsageError('A row must be an object, such as {"input": ..., "target": ...}.')
        row = {str(name): one for name, one in row.items()}
        loose = columns.layout(tuple(row), True)
        row = {
            name: one if name in loose.attachments else jsonable(one) for name, one in row.items()
        }
        messages = chat_in(row[loose.input]) if loose.input and columns is self._columns else None
        if loose.input and messages and messages[-1]["role"] == "assistant":
            return row | {loose.input: messages[:-1]}, loose, text_of_message(messages[-1], [])
        return row, columns.layout(tuple(row)), None

    def _question(self, row: dict[str, Any], layout: Layout, strict: bool) -> Question:
        return pose(row, layout, self._wants_choices, strict)

    def _whole(self, given: Any, number: int, survey: Survey) -> Task:
        row, layout, held = self._laid_out(given, self._columns)
        question = self._question(row, layout, strict=not self._template)
        paths = self._files.attached("picture", question.pictures)
        for column in layout.attachments:
            if found := self._files.attached(column, row[column]):
                paths += found
                survey.seen.add(column)
            row[column] = without_content(row[column], found)
        files = self._files.joined(self._files.listed(cell(row, layout.files, "files")), paths)
        tests = self._files.listed(cell(row, layout.test_files, "test_files"))
        require_apart(files, tests)
        choices = question.choices if question.choices and question.choices.has_letters else None
        task = Task(
            *(self._id(row, layout, number), str(question), None, row),
            *(files, self._files.digest(files), choices.texts if choices else []),
            commands=_commands(row, layout),
            test_files=tests,
            test_files_digest=self._files.digest(tests),
        )
        targets = []
        for scorer, source in zip(self._scorers, layout.targets, strict=True):
            needed = scorer.needs_target or "target" in self._posing.columns
            target = cell(row, source, "target", needed) if source else held
            if source and not scorer.takes_raw_target:
                named = chosen(scorer, target, choices, self._reading)
                target = named or several(scorer, target, row, source, survey)
            targets.append(scorer.prepared(replace(task, target=target)).target)
        task = replace(task, target=targets[0], more_targets=targets[1:])
        extras = {"lettered_choices": str(question.choices or ""), "visible_tests": ""}
        if self._code is not None:
            task = self._with_tests(task, self._code, extras, survey)
        _note_columns(survey, row, layout)
        if choices and choices.right and layout.targets[0]:
            survey.roles[layout.targets[0]] = "the target, except as one of the choices"
        if held:
            survey.remarks["The model does not see a chat's last reply."] = None
        if self._template is None:
            survey.seen.update(question.columns)
            return task
        extras["whole_question"] = task.input
        text = self._templated(self._template, task, layout, extras, survey)
        if number <= _SURVEYED_ROWS:
            shown = [one for one in row if self._template.reads([one], text, row, extras)]
            survey.watch(row, {*shown} - {*question.columns, *layout.targets}, task.target)
            if "whole_question" in self._template.variables:
                shown += question.columns
            elif "lettered_choices" in self._template.variables and question.choices:
                shown += question.choices.columns
            survey.seen.update(shown)
        return replace(task, input=text)

    def _with_tests(self, task: Task, code: int, extras: dict[str, str], survey: Survey) -> Task:
        """Only the tests may say what the function is called."""
        tested = task.for_scorer(code)
        if count := self._posing.visible_tests:
            extras["visible_tests"], words, check = visible_tests(tested, count)
            task = replace(task, commands={"verify": check} | task.commands)
            said = f"It sees {counted(count, 'test')} of each row, and is checked by that."
            survey.remarks[said] = None
        elif words := function_hint(tested):
            survey.remarks[_NAMES_ONLY] = None
        return replace(task, input=f"{task.input}\n\n{words}") if words else task

    def _templated(
        self, template: Template, task: Task, layout: Layout, extras: dict[str, str], survey: Survey
    ) -> str:
        row = task.sample
        text = template.render(row, extras)
        for column in filter(None, dict.fromkeys([*layout.targets, layout.test_files])):
            if not template.reads([column], text, row, extras):
                continue
            if holds(text, row[column]) and not self._posing.oracle:
                raise UsageError(
                    f"The template would leak the target: it shows the model {column!r}. Take it "
                    "out ({{ lettered_choices }} lists any choices), or allow it with --oracle."
                )
            said = f"Oracle: the template reads {column!r}, so the target leaks to the model."
            survey.caveats[said] = None
        if self._wants_choices and not all(one.strip() in text for one in task.choices):
            said = "warning: the template leaves out choices. {{ lettered_choices }} lists them."
            survey.remarks[said] = None
        return text

    def _as_first_asked(self, given: Any, number: int, columns: Columns) -> Task:
        row, layout, _ = self._laid_out(given, columns)
        row = jsonable(row)
        files = self._files.listed(cell(row, layout.files, "files"))
        task = Task(self._id(row, layout, number), "", None, row, files, self._files.digest(files))
        _note_columns(self.survey, row, layout)
        return as_first_asked(task, layout, self._scorers, self.survey)

    def _id(self, row: dict[str, Any], layout: Layout, number: int) -> str | int:
        if self._numbers_itself is None:
            self._numbers_itself = "id" not in self._posing.columns and not layout.id
        if not self._numbers_itself and not layout.id:
            raise UsageError(
                "There is no id in this row. Give every row one, or check --id-column."
            )
        given = cell(row, layout.id, "id", needed=not self._numbers_itself)
        if self._numbers_itself and given is not None:
            raise UsageError("This row has an id, and the first has none. Give every row one.")
        if isinstance(given, list | dict):
            raise UsageError("The id must be a text or a number.")
        return given if type(given) is int else str(number if given is None else given).strip()


def _note_columns(survey: Survey, row: dict[str, Any], layout: Layout) -> None:
    survey.columns |= dict.fromkeys(row)
    survey.seen.update(filter(None, [layout.files]))
    survey.roles |= {column: f"the {role}" for role, column in layout.commands.items()}
    survey.roles |= dict.fromkeys(filter(None, layout.targets), "the target")
    survey.roles |= {layout.id: "the id"} if layout.id else {}


def _commands(row: dict[str, Any], layout: Layout) -> dict[str, str]:
    given = {role: cell(row, column, role) for role, column in layout.commands.items()}
    commands = {role: one for role, one in given.items() if one is not None}
    if wrong := [role for role, one in commands.items() if not isinstance(one, str)]:
        raise UsageError(f"The {wrong[0]} must be text.")
    if environment := {role: one.strip() for role, one in commands.items() if role != "verify"}:
        validated(RunOptions, environment, "this row")
    return commands | environment
