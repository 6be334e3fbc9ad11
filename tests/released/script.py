"""Replies that go by a request's role and how far its run has got, and not by its wording.

So a run makes the same calls under any release's prompts.
"""

from qitos import AgentModule, Decision, runtime

URL = "http://127.0.0.1:9/v1"
"""Stands in the fixtures for the endpoint that they were recorded with."""
TASK = "Make n 3."
FILES = {"n.txt": "1\n"}
CHECK = "grep -q 3 n.txt"
RUNS = {
    "magentic-one": ["--verify", CHECK],
    "reflexion": ["--verify", CHECK],
    "lats": ["--verify", CHECK, "--set", "width=2"],
    "self-refine": [],
    "moa": ["--set", "quorum=3", "--set", "layers=3"],
    "react": [],
    "vote": ["--set", "n=2"],
    "best-of-n": ["--set", "n=2", "--verify", "grep -q 3"],
    "direct": [],
}
"""Each method's flags. A run's id is its method."""
TASKS = [{"id": name, "input": f"Say 3, {name}.", "target": "3"} for name in ("Ann", "Bo", "Cy")]
EVALUATION = ["eval", "tasks.json", "--method", "self-refine", "--scorer", "includes"]
EVALUATION += ["--out", "evaluation"]


class Reporter(AgentModule):
    """Emits events of its own, some under names that qitos uses too."""

    def decide(self, state, observation):
        for kind in ("progress", "step", "plan", "submitted"):
            runtime().emit(kind, done=observation["step"])
        answer = runtime().ask("report", f"Step {observation['step']}")
        return Decision.final(answer) if observation["step"] else Decision.wait()


def _ledger(*assignments):
    return {
        "is_request_satisfied": not assignments,
        "is_in_loop": False,
        "is_progress_being_made": True,
        "assignments": [{"specialist": name, "instruction": text} for name, text in assignments],
    }


def _progress(text):
    if "To coder: first" not in text:
        return _ledger(("coder", "first"), ("file_surfer", "read"), ("analyst", "think"))
    if "To the check:" in text and "To coder: second" not in text:
        return _ledger(("coder", "second"))
    return _ledger()


def _coder(text, turns):
    if "Your instruction: second" in text:
        return ["```sh\necho 3 > n.txt\n```", "It is 3."][turns]
    return [
        "To look:\n```sh\ncat n.txt\n```\nTo change it:\n```sh\necho 2 > n.txt\n```",
        "",  # Asked for again.
        "It is 2.",
    ][turns]


def _actor(role, text, turns):
    if role == "lats.expand" and "LESSON" not in text:  # Runs into the limit of depth.
        return f'Action: write_file(path="n.txt", text="{turns + 10}0")'.replace("3", "4")
    value = 3 if role == "react" or "LESSON" in text else 2
    return [f'Action: run_shell(command="echo {value} > n.txt")', "Final Answer: set"][turns > 0]


def reply(request):
    role, text = request.role, request.text
    turns = sum(message["role"] == "assistant" for message in request.messages)
    if role in ("lats.expand", "reflexion.act", "react"):
        return _actor(role, text, turns)
    if role == "specialist.coder":
        return _coder(text, turns)
    if role == "magentic.progress":
        return _progress(text)
    if role == "specialist.file_surfer" and not turns:
        return 'Action: read_file(path="n.txt")'
    return {
        "magentic.facts": {"facts": ["Given: n"]},
        "magentic.plan": {"steps": ["coder sets it"]},
        "lats.value": {"feedback": "so so", "score": 0.5},
        "lats.reflect": "LESSON",
        "reflexion.reflect": "LESSON",
        "self_refine.feedback": {"feedback": "more", "score": float("second draft" in text)},
        "self_refine.refine": "second draft 3",
    }.get(role, "Final Answer: 3")
