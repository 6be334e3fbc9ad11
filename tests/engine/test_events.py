"""Users' own events, beside those of qitos."""

import json

from apps.emitting import KINDS, Emitting
from qitos import Client
from qitos.testing import ScriptedModel


def test_no_name_of_an_event_disturbs_a_run(runner):
    result = runner.run(Emitting(llm=runner.model({"*": "yes"})))
    assert (result.status, result.answer, result.usage.calls) == ("completed", "yes", 1)


def test_a_client_tells_a_users_events_from_ours(fake_cluster):
    with Client(fake_cluster(ScriptedModel({"*": "yes"}), ["apps.emitting"])) as client:
        run = client.submit("go", agent=Emitting.name)
        events = list(run.events())
        assert run.result().answer == "yes"
    for place in ("driver", "job"):
        kinds = [event.kind for event in events if event.data == {"place": place}]
        assert kinds == ["progress", *(f"user.{kind}" for kind in KINDS[1:])]
    assert [event.data["text"] for event in events if event.kind == "call"] == ["yes"]
    warnings = [event.data["message"] for event in events if event.kind == "warning"]
    assert warnings == ["Mind the gap.", "Mind the step."]


def test_a_resume_repeats_no_event_and_names_the_call_that_changed(qitos, scripted_endpoint):
    endpoint = scripted_endpoint({"*": "yes"})
    given = ("--agent", "apps.emitting:Emitting", "--model", "m", "--base-url", endpoint.url)
    first = qitos("orchestrate", "--task", "go", "--run-id", "r", "--max-steps", 1, *given)
    assert "warning: Mind the gap." in first.stderr
    again = qitos("resume", "r", "--max-steps", 5, env={"EMITTING_PROMPT": "Another prompt"})
    assert again.stdout == "yes\n"
    assert again.stderr.count("The input of call 1.1 has changed") == 1
    entries = [json.loads(line) for line in qitos("export", "r").stdout.splitlines()[1:]]
    assert [one["kind"] for one in entries if one["data"] == {"place": "driver"}].count(
        "progress"
    ) == 1
