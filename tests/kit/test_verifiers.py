import sys
from functools import partial

import pytest

from apps.verify_checks import is_42
from qitos.core.errors import UsageError
from qitos.engine.journal import MemoryJournal
from qitos.kit.judging import program_in, verify, verify_all
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.methods import METHODS
from qitos.recipes.reflexion import ReflexionAgent
from qitos.recipes.self_refine import SelfRefineAgent
from qitos.testing import ScriptedModel, inline_runtime
from support.magentic import DONE, ledger, script


def check(verifier, answer="42", files=None):
    with inline_runtime(files=files) as current:
        before = current.files.digest
        judged = verify(verifier, "the task", answer)
        assert current.files.digest == before
    return judged


async def later(answer):
    return answer == "42"


@pytest.mark.parametrize(
    "verifier",
    [
        lambda anything: anything == "42",
        lambda task, answer: (task, answer) == ("the task", "42"),
        lambda a, b, /: (a, b) == ("42", "the task"),
        lambda *, files, extra=1: (files / "a").read_text() == "b",
        lambda *given: given == ("42",),
        lambda files: bool((files / "litter").write_text("x")),
        partial(lambda answer, wanted: answer == wanted, wanted="42"),
        str.isdigit,
        later,
    ],
)
def test_a_function_gets_what_it_asks_for(verifier):
    assert check(verifier, files={"a": "b"}).score == 1


@pytest.mark.parametrize(
    ("returned", "score", "feedback"),
    [
        (False, 0, "The check failed."),
        (0.25, 0.25, "The check scored it 0.25 of 1."),
        ((True, "fine"), 1, "fine"),
        ([0, "no"], 0, "no"),
        ({"score": 0.5, "feedback": "half"}, 0.5, "half"),
    ],
)
def test_what_a_function_may_return(returned, score, feedback):
    assert check(lambda: returned).model_dump() == {"score": score, "feedback": feedback}


@pytest.mark.parametrize("returned", [None, "yes", 7, float("nan"), {"passed": True}])
def test_anything_else_is_refused(returned):
    with pytest.raises(UsageError, match="must return a bool or a score"):
        check(lambda: returned)


@pytest.mark.parametrize("verifier", [lambda answer: int(answer), lambda answer: sys.exit(answer)])
def test_an_exception_fails_the_answer_and_is_its_feedback(verifier):
    judged = check(verifier, "many")
    assert judged.score == 0
    assert "many" in judged.feedback


@pytest.mark.parametrize("method", [ReflexionAgent, SelfRefineAgent, MagenticOneOrchestrator])
@pytest.mark.parametrize("bad", [" ", 5, lambda a, b, c, d: True])
def test_a_bad_verifier_is_refused_before_any_call(method, bad):
    with pytest.raises(UsageError, match="verif"):
        method(verify=bad)


def test_a_function_is_not_called_again_on_replay():
    journal, seen = MemoryJournal(), []
    for _ in range(2):
        with inline_runtime(journal=journal):
            assert verify(lambda answer: not seen.append(answer), "t", "a").score == 1
    assert seen == ["a"]


def test_a_command_reads_the_answer_as_data_and_its_output_is_the_feedback():
    judged = check("cat; touch litter; exit 3", "$(echo run) `id` ü", {"answer.txt": "older"})
    assert judged.score == 0
    assert "exit code 3" in judged.feedback
    assert judged.feedback.endswith("$(echo run) `id` ü")


def test_the_answer_is_a_file_only_for_a_check_that_names_it():
    answer = "So:\n```python\ndef f():\n    return 7\n```"
    assert check("python t.py", answer, {"t.py": "from answer import f\nassert f() == 7"}).score
    assert check("grep So answer.txt", answer).score
    assert check('test "$(ls -A | grep -vx .git)" = t.py', "Prose.", {"t.py": ""}).score
    assert check("grep mine answer.py", answer, {"answer.py": "mine"}).score


@pytest.mark.parametrize("command", ["no-such-tool -q", "cd . && no-such-tool"])
def test_a_missing_program_is_the_users_to_mend_not_the_models(command):
    with pytest.raises(UsageError, match="no no-such-tool"):
        check(command)


@pytest.mark.parametrize(
    "verifier", ["grep -q good f", lambda files: (files / "f").stat().st_size > 3]
)
def test_each_candidate_is_checked_against_its_own_files(verifier):
    with inline_runtime() as current:
        candidates = [(None, current.files.with_files({"f": one})) for one in (b"bad", b"good")]
        assert [one.score for one in verify_all(verifier, "t", candidates)] == [0, 1]


@pytest.mark.parametrize(
    ("answer", "program"),
    [
        ("x = 1", "x = 1"),
        ("```\nx = 1\n```", "x = 1\n"),
        ("```Python\r\nx = 1\r\n```\r\nIt prints:\r\n```\r\n1\r\n```", "x = 1\r\n"),
        ("```py\ndef f(): 1\n```\n```py\ndef f(): 2\n```\nUse:\n```py\nf()\n```", "def f(): 2\n"),
        ("1. Do:\n   ```python\n   x = 1\n   ```", "x = 1\n"),
    ],
)
def test_the_program_in_an_answer(answer, program):
    assert program_in(answer) == program


def test_a_failed_check_keeps_magentic_one_at_work(runner):
    coder = ["```sh\ntouch made\n```", "I made it."]
    model = runner.model(script([DONE, ledger(("coder", "make it")), DONE], coder=coder))
    result = runner.run(MagenticOneOrchestrator(model, verify="ls made"))
    assert "No such file" in runner.requests("magentic.progress")[1].text
    (brief, _) = runner.requests("specialist.coder")
    assert "No such file" in brief.text
    assert (result.status, result.files.paths()) == ("completed", ["made"])
    assert [one["score"] for one in result.state.checks] == [0, 1]


def test_magentic_one_can_mend_its_answer_from_the_check():
    model = ScriptedModel(script(DONE) | {"magentic.final": ["41", "42"]})
    assert MagenticOneOrchestrator(model, verify=is_42).run("t") == "42"
    assert "checked 41" in model.requests_for("magentic.final")[1].text


def test_a_check_that_never_passes_ends_magentic_one_incomplete():
    model = ScriptedModel(script(DONE))
    agent = MagenticOneOrchestrator(model, verify=lambda: (0.9, "nearly"))
    result = agent.run("t", return_state=True)
    assert (result.status, result.answer) == ("incomplete", "the answer")
    assert (len(result.state.checks), result.state.replan_count) == (9, 2)
    assert "nearly" in model.requests_for("magentic.plan")[1].text


@pytest.mark.parametrize(
    "method", ["magentic-one", "lats", "reflexion", "self-refine", "best-of-n"]
)
def test_every_method_refuses_a_bad_verifier_when_it_is_made(method):
    with pytest.raises(UsageError, match="not gold"):
        METHODS[method](verify=lambda answer, task, files, gold: True)
