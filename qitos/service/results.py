"""A run's answer and files, as people take them away."""

import logging
import os
from pathlib import Path

from qitos.cluster.records import RunRecord
from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.engine.workspace import Workspace
from qitos_orchestrator.archive import Found
from qitos_orchestrator.output import check_out_folder, write_output


def answer_text(record: RunRecord) -> str:
    return "" if record.answer is None else as_text(record.answer)


def save_result(run: Found, out: str | os.PathLike[str]) -> None:
    record = run.record
    if not record.has_result:
        raise UsageError(f"The run is {record.status}, so it has no final files.")
    check_out_folder(Path(out), Workspace(run.blobs, record.files))
    write_result(run, out)


def write_result(run: Found, out: str | os.PathLike[str], first: Found | None = None) -> None:
    """Into a folder that was checked before the run. The patch begins where `first` did."""
    record, first = run.record, first or run
    before = Workspace(first.blobs, first.record.spec.files)
    after = Workspace(run.blobs, record.files)
    try:
        remarks = write_output(Path(out), answer_text(record), before, after)
    except OSError as error:
        raise UsageError(
            f"Cannot write {error.filename or out}: {error.strerror}. "
            f"The files are kept: qitos show {record.run_id} --out DIR"
        ) from None
    for remark in remarks:
        logging.getLogger("qitos").info("%s", remark)
