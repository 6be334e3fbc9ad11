"""What one process holds of one run, and how it hands that run's jobs on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from qitos.core.cancel import CancelToken
from qitos.core.host import HostSettings
from qitos.core.model import Gate, ModelSpec
from qitos.core.options import RunOptions
from qitos.engine.budget import RuntimeBudget
from qitos.engine.catalog import Catalog
from qitos.engine.jobs import Lane
from qitos.engine.journal import Entry, Journal
from qitos.engine.past import Past
from qitos.engine.review import Topic
from qitos.engine.routing import Router
from qitos.engine.sharing import Earlier
from qitos.engine.standing import Standing
from qitos.engine.streaming import Audience
from qitos.engine.trace import Trace

if TYPE_CHECKING:
    from qitos.engine.spans import Spans


@dataclass(frozen=True)
class Ticket:
    """A submitted job: all that is needed to run it anywhere."""

    key: str
    kind: str
    args: list[Any]
    kwargs: dict[str, Any]
    label: str
    lane: Lane
    files: str
    models: Router
    standing: Standing = field(default_factory=dict)
    earlier: Earlier | None = None
    parent: str = ""
    """The key of the tool call or job that submitted it, if any."""


Deliver = Callable[[Ticket, Entry | BaseException], None]


class Dispatcher(Protocol):
    def submit(self, tickets: Sequence[Ticket], deliver: Deliver) -> None:
        """Start the jobs. Call `deliver`, from any thread, with each one's entry or error."""


@dataclass(frozen=True)
class Session:
    run_id: str
    nonce: str
    """Random and fixed for the run, so that request ids differ even where run ids repeat."""
    journal: Journal
    catalog: Catalog = field(default_factory=Catalog)
    host: HostSettings = field(default_factory=HostSettings)
    budget: RuntimeBudget = field(default_factory=RuntimeBudget)
    cancel: CancelToken = field(default_factory=CancelToken)
    dispatcher: Dispatcher | None = None
    """Without one, jobs run on threads here. A worker has none, so it never waits on a queue."""
    gate_for: Callable[[ModelSpec], Gate | None] = lambda spec: None
    bulk: bool = False
    process: str = "inline"
    review: Sequence[Topic] = ()
    """What a person must approve."""
    await_answer: Callable[[str], Entry] | None = None
    """Only a run's driver can wait for a person."""
    options: RunOptions = field(default_factory=RunOptions)
    inputs: str = ""
    """The digest of the files that the user gave."""
    context: dict[str, Any] = field(default_factory=dict)
    trace: Trace = field(default_factory=Trace)
    spans: "Spans | None" = None
    """Present if this process traces."""
    under_way: list[str] = field(default_factory=list)
    """The keys of the model calls, tool calls and records that this process is making."""
    past: Past = field(default_factory=Past)
    workers_search: Callable[[], bool | None] = lambda: None
    """Whether the workers have a search provider. None where they go by `host`, or are unknown."""
    audience: Audience | None = None
    """Absent where nobody follows open calls: without a cluster, and in an evaluation."""
    counts_token_kinds: bool = True
    """False in a job from an older driver, which would fail on a usage that has them."""
    compact: bool = False
    """Whether entries share messages and are packed. Not in memory, nor for an older driver."""
    require_room: Callable[[], None] = lambda: None
    """Raises if a reply could not be kept, so that none is paid for."""

    def inner(self) -> "Session":
        """For a tool or a job, which can be cancelled alone."""
        inner = object.__new__(Session)  # `replace` costs several times as much.
        vars(inner).update(vars(self), cancel=CancelToken(self.cancel))
        return inner

    def check_budget(self) -> None:
        self.cancel.check()
        self.require_room()
        if self.budget.limits_spending:
            self.budget.check(self.journal.spent())
