"""What a person can do to a stored run: answer its questions, or branch it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from qitos.cluster import Cluster
from qitos.cluster.records import RunRecord
from qitos.core import limits
from qitos.core.errors import UsageError
from qitos.engine import events, keys
from qitos.engine.blobs import Blobs
from qitos.engine.journal import Entry, copy_blobs
from qitos.engine.review import Question, Verdict, open_questions
from qitos_orchestrator.history import HistoryStore

__all__ = ["Question", "answer_question", "copy_steps", "open_questions"]

# The run's own entries that a fork keeps, so that its journal tells the steps in order.
_STORY = (
    events.Question,
    events.Verdict,
    events.Planned,
    events.Ledger,
    events.Submitted,
    events.Simulated,
    events.Step,
)


def answer_question(
    history: HistoryStore | None,
    link: Cluster | None,  # Released under this name.
    record: RunRecord,
    key: str,
    approved: bool,
    text: str | None = None,
) -> None:
    """`text` is an edited version to approve, or the reason for rejecting. The first answer stands.

    Without the run's Redis, as with an embedded cluster, the answer goes through history.
    """
    live = link and link.runs.read(record.run_id)
    redis = link.runs.journal(record.run_id, record.nonce) if link and live else None
    entries = redis.entries() if redis else history.entries(record.nonce) if history else []
    question = next((one for one in open_questions(entries) if one.key == key), None)
    if earlier := next((one for one in entries if one.key == key), None):
        raise _too_late(earlier)
    if question is None or (live or record).ended:
        raise UsageError(f"The run {record.run_id} no longer waits for this answer.")
    text = (text or "").replace("\r\n", "\n").strip("\n") if text is not None else None
    if approved and text is not None and not text.strip():
        raise UsageError(f"The edited {question.topic} is empty. To refuse it, reject it.")
    size = len((text or "").encode(errors="replace"))
    limits.check_size("The answer", size, limits.MAX_TASK_BYTES, "Shorten it.")
    verdict = Verdict(approved=approved, text=text or (question.text if approved else ""))
    entry = Entry.of(key, verdict)
    if redis:
        stored: Entry | None = redis.put(entry)
    else:
        assert history is not None  # The question came from it.
        history.offer_entry(record.nonce, entry)
        history.flush()
        stored = history.entry(record.nonce, key)
    if stored is None or stored.event != verdict:
        raise _too_late(stored)


def _too_late(first: Entry | None) -> UsageError:
    was = "answered"
    if first and isinstance(verdict := first.event, Verdict):
        was = "approved" if verdict.approved else "rejected"
    return UsageError(
        f"The run no longer waits for this answer, and did not use it: it was {was} elsewhere."
    )


def _require_reachable(step: int, finished: int, parent: RunRecord, fork: RunRecord) -> None:
    """A fork that ended before `step` would only repeat its parent, without the changes."""
    stopped_itself = parent.stop_reason in ("final", "critic_stop", "should_stop")
    if step > (most := finished if stopped_itself else finished + 1):
        did = "ended at" if stopped_itself else "got as far as"
        raise UsageError(f"The run {did} step {most}, so --at is {most} at most.")
    limit = fork.spec.budget.max_steps or (parent.stop_reason == "max_steps" and finished)
    if limit and step > limit:
        raise UsageError(f"The run must end by step {limit}. Give --max-steps {step} or more.")


def copy_steps(
    parent: RunRecord,
    entries: Sequence[Entry],
    blobs: Blobs,
    fork: RunRecord,
    history: HistoryStore,
) -> None:
    """Put what `fork` inherits into history."""
    copy_entries(inherited_by(fork, parent, entries), blobs, fork.nonce, history)


def copy_entries(entries: Iterable[Entry], blobs: Blobs, nonce: str, history: HistoryStore) -> None:
    for entry in entries:
        copy_blobs(entry, blobs, history.files_of(nonce))
        history.save_entry(nonce, entry)
    history.flush()


def inherited_by(fork: RunRecord, parent: RunRecord, entries: Sequence[Entry]) -> Iterator[Entry]:
    """The journal of the steps before the fork's own, as calls that it does not pay for."""
    ends = {
        event.step: (event.calls, entry.at)
        for entry in entries
        if isinstance(event := entry.event, events.Step) and not entry.path
    }
    assert fork.spec.fork is not None
    step = fork.spec.fork.step
    _require_reachable(step, len(ends), parent, fork)

    def came_before(entry: Entry) -> bool:
        if step - 1 not in ends:
            return False
        calls, ended = ends[step - 1]
        if entry.path:
            return keys.top_number(entry.path) <= calls
        return isinstance(entry.event, _STORY) and entry.at <= ended

    for entry in entries:
        if isinstance(event := entry.event, events.BlobsAdded) or came_before(entry):
            timed = {"started": fork.created} if isinstance(event, events.Result) else {}
            free = {"inherited": True} if isinstance(event, events.Call) else {}
            if isinstance(event, events.BrokeOff) or (
                isinstance(event, events.Warned) and entry.usage
            ):
                continue
            yield replace(entry, data=entry.data | timed | free, at=fork.created)
