"""No name, parameter, command or flag of the release 2797fa0 disappears.

`surface.json` was recorded from that release by `record_surface.py`. Do not edit it to pass.
"""

import json
from pathlib import Path

import click
import pytest

import qitos
from qitos.core.errors import UsageError
from released import surface

ROOT = Path(__file__).parents[2]
RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


def test_every_released_name_and_parameter_is_still_there(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    assert surface.lost_names(RELEASED["names"]) == []


def test_every_released_command_and_flag_is_still_there():
    assert surface.lost_commands(RELEASED["commands"], surface.describe_scripts(ROOT)) == []


def test_evaluate_takes_every_released_keyword(tmp_path, monkeypatch):
    """Its signature hides them in `**options`. A known one gets as far as the missing data set."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QITOS_MODEL", "m")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    given = {"dataset": "absent.jsonl", "methods": "direct", "scorer": "exact", "out": "out"}

    def is_known(keyword):
        with pytest.raises((UsageError, TypeError)) as refusal:
            qitos.evaluate(**{keyword: None} | given)
        return "absent.jsonl" in str(refusal.value)

    assert not is_known("never_released")
    assert [one for one in RELEASED["evaluate_keywords"] if not is_known(one)] == []


def test_a_lost_name_or_member_is_caught(monkeypatch):
    monkeypatch.delattr("qitos.kit.parser.ReActTextParser.parse")
    monkeypatch.delattr("qitos.kit.answers.ballot")
    monkeypatch.setattr("qitos.Decision.final", classmethod(lambda cls, answer, meta=None: 0))
    assert set(surface.lost_names(RELEASED["names"])) >= {
        "qitos.kit.parser:ReActTextParser.parse is gone",
        "qitos.kit.answers:ballot is gone",
        "qitos:Decision.final lost rationale",
        "qitos:Decision.final moved meta",
    }


@pytest.mark.parametrize(
    ("released", "today", "problems"),
    [
        ("(a, b=...)", "(a=..., b=..., c=..., *, d=...)", []),
        ("(a, /, *, b, **kw)", "(renamed, b, **options)", []),
        ("(a, b=...)", "(a, **kw)", ["lost b"]),
        ("(a, b)", "(b, a)", ["moved a", "moved b"]),
        ("(a, b=...)", "(a, *, b=...)", ["moved b"]),
        ("(a=...)", "(a=..., /)", ["lost a"]),
        ("(a=...)", "(a)", ["requires a"]),
        ("(a)", "(a, *, b)", ["requires b"]),
        ("(*args, **kw)", "()", ["lost args", "lost kw"]),
        ("()", "", ["is no longer called in the same way"]),
        ("async ()", "()", ["is no longer called in the same way"]),
    ],
)
def test_only_a_change_that_breaks_a_call_is_caught(released, today, problems):
    assert list(surface.broken_calls(released, today)) == problems


def test_a_lost_command_or_flag_is_caught():
    def described(*params, others=()):
        commands = [click.Command("go", params=list(params)), *map(click.Command, others)]
        return surface.describe_command("q", click.Group(commands=commands))

    released = described(
        click.Option(["--file", "-f"], multiple=True),
        click.Option(["--kind"], type=click.Choice(["a", "b"])),
        click.Option(["--json"], is_flag=True),
        others=["stop"],
    )
    today = described(
        click.Option(["--file"]),
        click.Option(["--kind"], type=click.Choice(["a", "c"])),
        click.Option(["--json"]),
        click.Argument(["run"]),
    )
    assert surface.lost_commands(released, released) == []
    assert surface.lost_commands(released, today) == [
        "q go -f is gone",
        "q stop is gone",
        "q stop --help is gone",
        "q go --file lost repeats",
        "q go --kind lost =b",
        "q go --json lost switch",
        "q go <1> is now required",
    ]
