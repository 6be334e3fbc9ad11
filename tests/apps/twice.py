"""An agent whose one job makes two calls."""

from qitos import AgentModule, Decision, job, runtime


@job
def ask_twice():
    return runtime().ask("twice", "First?") + runtime().ask("twice", "Second?")


class Twice(AgentModule):
    name = "twice"

    def decide(self, state, observation):
        return Decision.final(runtime().run(ask_twice()))
