"""The replies that the orchestrator asks for, and the score of a round."""

from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model, model_validator

from qitos.recipes.magentic_one.state import MagenticOneState

MAX_ASSIGNMENTS = 16
ReplyT = TypeVar("ReplyT", bound=BaseModel)


def _ask_for_every_field(schema: dict[str, Any]) -> None:
    """We accept a reply that leaves defaults out, but a server that enforces schemas should not."""
    schema["required"] = list(schema["properties"])


class _Reply(BaseModel):
    model_config = ConfigDict(
        json_schema_extra=_ask_for_every_field,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
    )


class Facts(_Reply):
    facts: list[str]


class Plan(_Reply):
    steps: list[str]


class Assignment(_Reply):
    specialist: str
    instruction: str = Field(min_length=1)


class ProgressLedger(_Reply):
    reasoning: str = ""
    is_request_satisfied: bool
    is_in_loop: bool
    is_progress_being_made: bool
    is_blocked: bool = False
    new_facts: list[str] = []
    assignments: list[Assignment] = []

    @model_validator(mode="before")
    @classmethod
    def _ignore_what_does_not_matter(cls, given: Any) -> Any:
        endings = (given.get("is_request_satisfied"), given.get("is_blocked"))
        done = any(str(one).lower() == "true" for one in endings)
        return {
            name: value
            for name, value in given.items()
            if value is not None and not (done and name == "assignments")
        }

    @model_validator(mode="after")
    def _gives_work_until_done(self) -> Self:
        if not (self.is_request_satisfied or self.is_blocked or self.assignments):
            raise ValueError("assignments is empty, but the request is not satisfied")
        return self


@cache
def ledger_for(team: tuple[str, ...]) -> type[ProgressLedger]:
    """The ledger whose assignments can name only members of `team`."""

    def spelling(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold()))

    def member(name: str) -> str:
        for known in sorted(team, key=name.__ne__):
            if spelling(known) == spelling(name):
                return known
        raise ValueError(f"{name!r} is not one of {', '.join(team)}")

    name = Annotated[str, AfterValidator(member), Field(json_schema_extra={"enum": list(team)})]
    assignment: Any = create_model("Assignment", __base__=Assignment, specialist=(name, ...))
    assignments: Any = (list[assignment], Field([], max_length=MAX_ASSIGNMENTS))
    return create_model("ProgressLedger", __base__=ProgressLedger, assignments=assignments)


def _narrowed(schema: dict[str, Any]) -> None:
    fields = schema["properties"]
    fields.pop("is_blocked", None)
    for name, most in (("facts", 8), ("steps", 8), ("new_facts", 4)):
        if name in fields:
            fields[name]["maxItems"] = most
    _ask_for_every_field(schema)


@cache
def for_small_model(reply: type[ReplyT]) -> type[ReplyT]:
    """A schema with short lists and no way to give up. Replies beyond it are still accepted."""
    return type(reply.__name__, (reply,), {"model_config": {"json_schema_extra": _narrowed}})


def score_round(state: MagenticOneState, ledger: ProgressLedger) -> float:
    """0 without progress; otherwise 0.5 to 1, by the share of the last round that succeeded."""
    split = len(state.transcript) - state.last_round
    earlier, latest = state.transcript[:split], state.transcript[split:]
    repeated = bool(latest) and all(turn in earlier for turn in latest)
    if repeated or ledger.is_in_loop or not ledger.is_progress_being_made:
        return 0.0
    succeeded = sum(bool(turn["succeeded"]) for turn in latest)
    return 0.5 + 0.5 * succeeded / len(latest) if latest else 1.0
