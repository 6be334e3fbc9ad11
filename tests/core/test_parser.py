import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qitos.core.decision import Action
from qitos.core.errors import MalformedReply
from qitos.core.parser import parse_json_object
from qitos.kit.parser import ReActTextParser

parse = ReActTextParser().parse
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
SEARCH = Action("search", {"query": "cats"})


@pytest.mark.parametrize(
    "text",
    [
        'Action: search(query="cats")',
        "ACTION: search(query='cats',)",
        "action:search (query=cats).",
        '**Action:** `search(query="cats")`',
        '**Action**: **search(query="cats")**',
        '- Action 1: search(query: "cats")',
        'I should look. Action: search(query="cats")',
        'Action:\n```python\nsearch(\n    query="cats"\n)\n```',
        '```text\nThought: look\nAction: search(query="cats")\n```',
        '<think>Action: no()\nFinal Answer: no</think>\nAction: search(query="cats")',
        'Action: search\nAction Input: {"query": "cats"}',
        'Action: search\r\nAction Input: query="cats"\r\n',
        '**Action:** `search`\n**Action Input:**\n```json\n{"query": "cats"}\n```',
        "Action: search Action Input: {'query': 'cats'}",
        'Action: search {"query": "cats"}',
        'Action: {"tool": "search", "args": {"query": "cats"}}',
        'Action: {"tool": "search", "query": "cats"}',
        'Action:\n```json\n{"action": "search", "action_input": {"query": "cats"}}\n```',
        'Action: [{"function": {"name": "search", "arguments": "{\\"query\\": \\"cats\\"}"}}]',
        'Action: search(query="cats")\nObservation: 3\nAction: other()\nFinal Answer: 3',
        'Action: search(query="cats") Observation: 3\nAction: other()',
        'Action: search(query="cats")\nFinal Answer: 3',
        'Observation: nothing yet\nAction: search(query="cats")',
        'Action(search(query="cats"))',
        'Thought: look\nAction(search(query="cats"))\nFinal Answer: 3',
        'Action: Action(name="search", args={"query": "cats"})',
        'Action("search", {"query": "cats"})',
        'Action(search, query="cats")',
        'Action({"tool": "search", "query": "cats"})',
    ],
)
def test_spellings_of_one_call(text):
    decision = parse(text)
    assert (decision.mode, decision.actions) == ("act", [SEARCH])


@pytest.mark.parametrize(
    ("call", "positional"),
    [
        ("f(1, -2.5, 'a', true, None, null)", [1, -2.5, "a", True, None, None]),
        ("f(2 + 3, 007, 1e999)", ["2 + 3", "007", "1e999"]),
        ("f(https://example.org/?a=b)", ["https://example.org/?a=b"]),
        (r'f("\d\/\ud83d\ude00", r"a\nb")', ["\\d/\U0001f600", "a\\nb"]),
        ('f("one\nObservation: two)")', ["one\nObservation: two)"]),
        ('f("""print("(")\nFinal Answer: no""")', ['print("(")\nFinal Answer: no']),
        ("f[Colorado orogeny]", ["Colorado orogeny"]),
        ("f", []),
        ("f\nAction Input:", []),
        ("f\nAction Input: None", []),
        ("f\nAction Input: Paris, France\nObservation: big", ["Paris, France"]),
        ('f\nAction Input: "a\nThought: b"', ["a\nThought: b"]),
        ('f\nAction Input: "exact phrase" and more', ['"exact phrase" and more']),
        ("f\nAction Input: 42", [42]),
        ("f\nAction Input: 3.10", ["3.10"]),
        ("f\nAction Input: [1, 2]", [[1, 2]]),
        ("f\nAction Input:\n```python\nx = 1\nprint(x)\n```", ["x = 1\nprint(x)"]),
    ],
)
def test_arguments_without_names(call, positional):
    assert parse(f"Action: {call}").actions == [Action("f", positional=positional)]


@pytest.mark.parametrize(
    "text",
    [
        "Thought 1: both\nAction 1: fs.read(1)\nAction 2: web-get(2)",
        "Thought: both\nAction:\n```\nfs.read(1)\nweb-get(2)\n```",
        "Thought: both\nAction: fs.read\nAction Input: 1\nAction: web-get\nAction Input: 2",
    ],
)
def test_several_actions(text):
    decision = parse(text)
    assert list(map(str, decision.actions)) == ["fs.read(1)", "web-get(2)"]
    assert decision.rationale == "both"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Final Answer: 4", "4"),
        ("**Final Answer:** **4**", "**4**"),
        ("**Final Answer: 4**", "4"),
        ("### final answer:\n4", "4"),
        ("Thought: It must be so. Final Answer: 4", "4"),
        ("Thought: easy\nAction: None\nFinal Answer: 4", "4"),
        ("Action: None (no tool is needed)\nAction Input: N/A\nFinal Answer: 4", "4"),
        ("Action:\nFinal Answer: 4", "4"),
        ("Action: Final Answer: 4", "4"),
        ('Action: {"action": "Final Answer", "action_input": "4"}', "4"),
        ("```\nThought: easy\nFinal Answer: 4\n```", "4"),
        ("Final Answer: a\nb\nNote: c\nAction: call Bob", "a\nb\nNote: c\nAction: call Bob"),
        ("Final Answer:\n```python\nx = 1\n```", "```python\nx = 1\n```"),
        ("<think>hm</think>Just 4.", "Just 4."),
        ("Let me see.</think>Just 4.", "Just 4."),
        ("Final Answer: a</think>b", "a</think>b"),
        ("The chemical reaction: fast", "The chemical reaction: fast"),
        ("Birds fly.\nObservation: most do", "Birds fly.\nObservation: most do"),
        ("```python\nclass A:\n  action: str\n```", "```python\nclass A:\n  action: str\n```"),
    ],
)
def test_final_answers(text, answer):
    decision = parse(text)
    assert (decision.mode, decision.final_answer) == ("final", answer)


@pytest.mark.parametrize(
    ("text", "rationale"),
    [("Thought: one\ntwo", "one\ntwo"), ("Thought: hm\nAction: none", "hm"), (" ", None)],
)
def test_a_reply_that_decides_nothing_waits(text, rationale):
    decision = parse(text)
    assert (decision.mode, decision.rationale) == ("wait", rationale)


@pytest.mark.parametrize(
    ("call", "name", "cause"),
    [
        ('f(a="open\nAction: g()', "f", "no closing"),
        ("f(a=1", "f", "at the end"),
        ("f(a=__import__('os').getcwd())", "f", "expected ','"),
        ('f\nAction Input: {"a": [1,', "f", "expected a value"),
        ("f(" + "[" * 5000, "f", "too deeply"),
        ("look it up", "look", "expected '('"),
        ('{"query": "cats"}', "unknown", "names no tool"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_call_says_how_to_write_it(call, name, cause):
    [action] = parse(f"Action: {call}").actions
    assert (action.name, action.args, action.positional) == (name, {}, [])
    assert cause in action.error
    assert "in parentheses" in action.error
    assert "tool_name" not in action.error


DOCUMENTED = 'def f():\n    """Says "hi"."""\n    g("""a""", 1)\n'


@pytest.mark.parametrize(
    "text",
    [
        DOCUMENTED,
        f'"""A module."""\n{DOCUMENTED}',
        'def f():\n    """Ends here."""',
        'name = "x"',
        "",
        "# Use\n```sh\nmake\n```\nAction: none\nFinal Answer: no\n",
    ],
)
@pytest.mark.parametrize("quote", ['"', "'"])
def test_triple_quotes_hold_code_as_it_is(text, quote):
    call = f'edit(\n  path="a",\n  old="""{text}""",\n  new=r"""{text}"""\n)'
    reply = f'Action: {call}\nAction: write("b", """{text}""")'.replace('"', quote)
    text = text.replace('"', quote)
    assert parse(reply).actions == [
        Action("edit", {"path": "a", "old": text, "new": text}),
        Action("write", positional=["b", text]),
    ]


def test_an_unclosed_call_does_not_swallow_the_next():
    [action] = parse('Action: write("a", """x"""\nAction: write("b", """y""")').actions
    assert "expected ','" in action.error


PIECES = [
    *["Thought:", "Action:", "Action: f", "Action Input:", "Observation:", "Final Answer:"],
    *["<think>", "</think>", "```", "```json", '"""', "None", "a=", '{"a":', '"tool"', "\\u12"],
    *"\n ()[]{}\"'\\,.:*`1x",
]
noise = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
texts = st.text(max_size=20) | noise
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
arguments = st.dictionaries(st.sampled_from(["a", "from", "action", "x_1"]), values, max_size=3)


@seeded
@given(arguments, st.lists(values, max_size=2))
def test_a_printed_action_reads_back(args, positional):
    action = Action("my.tool-2", args, positional)
    assert parse(f"Thought: go\nAction: {action}\nObservation: made up").actions == [action]


@seeded
@given(arguments)
def test_json_reads_back(args):
    assert parse(f"Action: f\nAction Input: {json.dumps(args)}").actions == [Action("f", args)]
    assert parse_json_object(f"Take {{x}}:\n```json\n{json.dumps(args, indent=1)}\n```") == args


@settings(seeded, max_examples=300)
@given(noise)
def test_any_text_gives_a_result_or_the_stated_error(text):
    decision = parse(text)
    assert bool(decision.actions) == (decision.mode == "act")
    try:
        assert isinstance(parse_json_object(text), dict)
    except MalformedReply:
        return


@pytest.mark.parametrize(
    "text",
    [
        '{"ok": true, "why": "a } b", "more": null}',
        'For the set {1, 2} and an open { here\'s one: {"ok": true, "why": "a } b", "more": null}',
        '<think>{"ok": false}</think>{"ok": true, "why": "a } b", "more": null} Not {"ok": 0}.',
        'Like {"ok": false, "why": "a rather long example", "more": 1}:\n'
        '```json\n{"ok": true, "why": "a } b", "more": null}\n```',
        "{'ok': True, 'why': 'a } b', 'more': None}",
        '{ok: true, why: "a } b", more: null,}',
    ],
)
def test_json_objects(text):
    assert parse_json_object(text) == {"ok": True, "why": "a } b", "more": None}


@pytest.mark.parametrize("text", ["", "no {braces} of use", "[1, 2]", '<think>{"a": 1}'])
def test_no_json_object(text):
    with pytest.raises(MalformedReply, match="no JSON object"):
        parse_json_object(text)


def test_json_cut_short_is_never_repaired():
    whole = json.dumps({"a": {"b": 1}, "c": ["}", {"d": 'x"}'}], "score": 0.75})
    for length in range(1, len(whole)):
        with pytest.raises(MalformedReply, match="cut short"):
            parse_json_object(f'Like {{"a": 1}}:\n```json\n{whole[:length]}')


@pytest.mark.parametrize("text", ["Action(s) taken: none", "action(x=1)"])
def test_text_that_only_looks_like_an_enclosed_call_is_an_answer(text):
    assert parse(text).final_answer == text
