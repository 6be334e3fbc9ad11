import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from apps.team import Scribe, stock_of
from qitos import AgentModule, HostSettings
from qitos.core.errors import JobRefused, UsageError
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.testing import ScriptedModel
from support.magentic import one_round


def consult(name, replies, **options):
    """One assignment to a built-in specialist: its turn, its requests and the run's files."""
    model = ScriptedModel(one_round((name, "go"), **{name: replies}))
    result = MagenticOneOrchestrator(model).run("the task", return_state=True, **options)
    return result.state.transcript[0], model.requests_for("specialist"), result.files


def test_the_coder_reads_an_error_and_tries_again():
    mended = "n = int(open('n.txt').read()) * 1001\nopen('out.txt', 'w').write(str(n))\nprint(n)"
    replies = ["```python\nprint(1 / 0)\n```", f"```python\n{mended}\n```", "Done."]
    turn, requests, files = consult("coder", replies, files={"n.txt": "42"})
    assert "ZeroDivisionError" in requests[1].messages[-1]["content"]
    assert turn["succeeded"]
    assert "42042" in turn["report"]
    assert files.read("out.txt") == b"42042"


def test_the_coder_is_told_its_packages():
    _, requests, _ = consult("coder", "Nothing to run.")
    assert "openpyxl" in requests[0].text


def test_a_coder_that_repeats_failing_code_gives_up():
    turn, requests, _ = consult("coder", "```sh\nexit 3\n```")
    assert (turn["succeeded"], len(requests)) == (False, 2)


def test_the_file_surfer_reads_the_workspace():
    replies = ['Action: read_file(path="a.csv")', "Final Answer: found"]
    turn, requests, _ = consult("file_surfer", replies, files={"a.csv": "city\nUppsala\n"})
    assert "Uppsala" in requests[1].messages[-1]["content"]
    assert turn["report"] == "found"


def test_a_specialist_out_of_steps_has_not_succeeded():
    turn, requests, _ = consult("file_surfer", "Action: list_files()")
    assert (turn["succeeded"], len(requests)) == (False, 50)


@pytest.fixture
def page():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"The tide turns at noon.")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("allow", [["127.0.0.1"], []])
def test_the_web_surfer_reads_a_loopback_page_only_if_allowed(page, allow):
    replies = [f'Action: open_page(url="{page}")', "Final Answer: seen"]
    _, requests, _ = consult("web_surfer", replies, host=HostSettings(web={"allow": allow}))
    assert ("The tide turns at noon." in requests[1].text) == bool(allow)


def test_the_analyst_answers_in_one_call():
    turn, requests, _ = consult("analyst", "Final Answer: it follows")
    assert (turn["report"], len(requests)) == ("it follows", 1)


def test_a_users_specialist_and_tools_join_the_team(runner):
    replies = one_round(
        ("scribe", "note it"),
        ("tool_user", "count"),
        scribe=['Action: write_note("n.txt", "hi")', "Final Answer: noted"],
        tool_user=['Action: stock_of(item="bolt")', "Final Answer: counted"],
    )
    result = runner.run(MagenticOneOrchestrator(runner.model(replies), [Scribe], [stock_of]))
    assert "Keeps the team's notes." in runner.requests("magentic.plan")[0].text
    assert "4170" in runner.requests("specialist.tool_user")[1].text
    assert result.files.read("n.txt") == b"hi"


def test_a_specialist_that_workers_lack_is_refused_before_the_first_call(shared_fake_cluster):
    class Stranger(AgentModule):
        pass

    model = ScriptedModel({})
    with pytest.raises((JobRefused, UsageError), match="--app"):
        MagenticOneOrchestrator(model, [Stranger]).run("x", cluster=shared_fake_cluster)
    assert not model.requests


@pytest.mark.parametrize(
    ("team", "message"), [([], "at least one"), (["cook"], "cook"), ([Scribe, Scribe], "Two")]
)
def test_a_bad_team_is_refused(team, message):
    with pytest.raises(UsageError, match=message):
        MagenticOneOrchestrator(specialists=team)
