"""Spans, from real processes to an OTLP receiver."""

import json
import signal
import socket
import sys
import textwrap

import pytest

from qitos import Client
from qitos.core.errors import AuthenticationFailed
from qitos.testing.scripted import Delayed
from support.collector import Collector
from support.magentic import one_round
from support.processes import eventually, free_port

TRACE, CALLER = "ab" * 16, "cd" * 8
MOA = ("orchestrate", "--task", "the walrus", "--method", "moa", "--run-id", "r")
MOA_SPANS = sorted(
    [
        "invoke_agent moa",
        "invoke_agent moa > chat scripted",
        *(f"invoke_agent moa > job proposer {n}" for n in (1, 2, 3)),
        *(f"invoke_agent moa > job proposer {n} > chat scripted" for n in (1, 2, 3)),
    ]
)


@pytest.fixture
def collector():
    with Collector() as collector:
        collector.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        yield collector


def test_a_command_sends_one_trace_under_its_caller_and_no_content(collector, serve, qitos):
    endpoint = serve({"*": "a seal"})
    env = collector.env | {"TRACEPARENT": f"00-{TRACE}-{CALLER}-01"}
    assert qitos(*MOA, "--tag", "team=a", "--context", "k=private", env=env).code == 0
    assert collector.lineages() == MOA_SPANS
    [root] = [span for span in collector.spans if span.parent == CALLER]
    assert {span.trace for span in collector.spans} == {TRACE}
    assert root.attributes.items() >= {"qitos.tag.team": "a", "qitos.status": "completed"}.items()
    counted = sum(one.attributes.get("gen_ai.usage.input_tokens", 0) for one in collector.spans)
    assert counted == sum(one.input_tokens for one in endpoint.log)
    call = next(one for one in collector.spans if one.name == "chat scripted").attributes
    assert (call["gen_ai.operation.name"], call["server.port"]) == ("chat", endpoint.port)
    assert not any(word in collector.raw for word in (b"walrus", b"a seal", b"private"))


def test_a_tool_that_a_model_makes_up_is_not_named(collector, serve, qitos):
    serve({"react": ["Action: walrus(a='seal')", "Final Answer: done"]})
    qitos("orchestrate", "--task", "t", "--method", "react", env=collector.env)
    assert "invoke_agent react > execute_tool unknown" in collector.lineages()
    assert (b"walrus" in collector.raw, b"seal" in collector.raw) == (False, False)


def test_content_is_sent_when_asked_for(collector, serve, qitos):
    serve({"react": ["Action: read_file(path='gone\ud800.txt')", "Final Answer: a seal"]})
    env = collector.env | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
    qitos("orchestrate", "--task", "the walrus", "--method", "react", env=env)
    first, tool, last, _ = collector.spans
    assert (tool.name, tool.failed) == ("execute_tool read_file", True)
    assert "gone" in tool.attributes["gen_ai.tool.call.arguments"]
    asked = json.loads(first.attributes["gen_ai.input.messages"])[-1]
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "the walrus"}]}
    assert "a seal" in last.attributes["gen_ai.output.messages"]


def test_a_resume_after_a_crash_repeats_no_span(collector, serve, start, qitos):
    endpoint = serve({"moa.propose": "p", "moa.aggregate": [Delayed(90, "late"), "a"]})
    first = start(*MOA, env=collector.env)
    eventually(lambda: len(collector.spans) == 6 and endpoint.requests_for("moa.aggregate"))
    first.send(signal.SIGKILL).wait()
    for _ in range(2):
        assert qitos("resume", "r", env=collector.env).code == 0
    assert collector.lineages() == MOA_SPANS
    assert len({span.trace for span in collector.spans}) == 1


def test_a_failed_run_and_its_resume_are_two_spans_of_one_trace(collector, serve, qitos):
    serve({"moa.propose": "p", "moa.aggregate": [AuthenticationFailed("the walrus"), "a"]})
    assert [qitos(*MOA, env=collector.env).code for _ in range(2)] == [1, 0]
    assert collector.lineages() == sorted([*MOA_SPANS, *MOA_SPANS[:2]])
    failed = [one.attributes["error.type"] for one in collector.spans if one.failed]
    assert (failed, b"walrus" in collector.raw) == (["authentication"] * 2, False)
    assert len({span.trace for span in collector.spans}) == 1


def test_a_detached_run_is_one_trace_over_its_hosts(collector, serve, start, redis_url):
    from opentelemetry import trace

    serve(one_round(("file_surfer", "look"), file_surfer=["Action: list_files()", "done"]))
    for role in ("worker", "orchestrator"):
        start(role, "--redis", redis_url, env=collector.env | {"OTEL_SERVICE_NAME": role})
    ours = trace.SpanContext(int(TRACE, 16), int(CALLER, 16), False, trace.TraceFlags(1))
    with Client(redis_url) as client, trace.use_span(trace.NonRecordingSpan(ours)):
        calls = client.submit("go").result(60).usage.calls
    eventually(lambda: sum(span.name == "chat scripted" for span in collector.spans) == calls)
    tool = "invoke_agent magentic-one > invoke_agent file_surfer > execute_tool list_files"
    eventually(lambda: tool in collector.lineages())
    hosts = {(span.trace, span.service) for span in collector.spans}
    assert hosts == {(TRACE, "worker"), (TRACE, "orchestrator")}


def test_a_programs_own_provider_gets_an_inline_run_and_its_tools_spans(start):
    program = """
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from qitos import AgentModule, ToolRegistry
        from qitos.testing import ScriptedModel

        kept, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(kept))
        trace.set_tracer_provider(provider)
        span = trace.get_tracer("shop").start_as_current_span

        def look() -> int:
            with span("query"):
                return 1

        model = ScriptedModel({"*": ["Action: look()", "Final Answer: 1"]})
        with span("request"):
            AgentModule(ToolRegistry([look]), model).run("t")
        names = {one.context.span_id: one.name for one in kept.get_finished_spans()}
        spans = kept.get_finished_spans()
        print(json.dumps({one.name: one.parent and names[one.parent.span_id] for one in spans}))
    """
    assert start("-c", textwrap.dedent(program), program=[sys.executable]).wait().json == {
        "request": None,
        "invoke_agent agent": "request",
        "chat": "invoke_agent agent",
        "execute_tool look": "invoke_agent agent",
        "query": "execute_tool look",
    }


@pytest.mark.parametrize(
    "env",
    [
        {"TRACEPARENT": f"00-{TRACE}-{CALLER}-00"},
        {"OTEL_TRACES_SAMPLER": "parentbased_always_off"},
        {"OTEL_SDK_DISABLED": "true"},
    ],
)
def test_an_unsampled_run_sends_nothing_from_any_process(env, collector, serve, qitos):
    serve({"*": "a"})
    assert (qitos(*MOA, env=collector.env | env).code, collector.spans) == (0, [])


@pytest.mark.parametrize("listens", [False, True])
def test_a_dead_collector_holds_nothing_up(listens, serve, qitos):
    """The exporter would wait for ten minutes, which is longer than a test may take."""
    serve({"*": "a"})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if listens else free_port()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
        done = qitos(*MOA, env=env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    assert (done.code, done.stdout) == (0, "a\n")
    assert done.stderr.count("Some traces may be lost") == 1
    assert "Traceback" not in done.stderr
