"""Packed entries need the very dictionaries that they were written with."""

import base64
import json
from pathlib import Path

from qitos.engine.journal import Entry
from qitos.engine.sharing import Reader


def test_a_conversation_that_journal_version_2_stored_opens_whole():
    recorded = json.loads(Path(__file__).with_name("shared_messages.json").read_text())
    entries = [Entry.decode(base64.b64decode(one)) for one in recorded["entries"]]
    assert sum(entry.shares_messages for entry in entries) == 3
    *_, last = map(Reader().whole, entries)
    assert last.data["messages"] == recorded["last_prompt"]
