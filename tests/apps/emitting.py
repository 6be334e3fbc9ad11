"""An agent that emits events under the names that qitos uses."""

import os

from qitos import AgentModule, Decision, job, runtime

KINDS = ["progress", "question", "answer", "call", "job", "job_failed", "step", "blobs", "ended"]


def emit_all(place):
    for kind in KINDS:
        runtime().emit(kind, place=place)


@job
def ask_and_emit(prompt):
    emit_all("job")
    return runtime().ask("emitting", prompt)


class Emitting(AgentModule):
    name = "emitting"

    def decide(self, state, observation):
        if results := observation["action_results"]:
            return Decision.final(results[0])
        emit_all("driver")
        runtime().warn("Mind the gap.")
        runtime().emit("warning", message="Mind the step.")
        return Decision.act([ask_and_emit(os.environ.get("EMITTING_PROMPT", "Yes?"))])
