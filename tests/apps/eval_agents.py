"""An agent and scorers for the tests of `qitos eval`."""

import os

from qitos import AgentModule, Decision, runtime


class Copier(AgentModule):
    """Answers with the names of its files, and leaves a copy of the first in upper case."""

    def __init__(self, llm=None, suffix: str = ""):
        super().__init__(llm=llm)
        self.suffix = suffix

    def decide(self, state, observation):
        files = runtime().files
        names = files.paths()
        runtime().files = files.with_files({"copy.txt": files.read(names[0]).upper()})
        return Decision.final(",".join(names) + self.suffix)


def copied(answer, target, sample, files):
    return files["copy.txt"].decode() == target, f"{sample['note']}: {sorted(files)}"


class Whereabouts(AgentModule):
    """Asks once, and answers with the process that drives it. The reply `crash` ends that."""

    def decide(self, state, observation):
        if runtime().ask("where", "Where?") == "crash":
            os._exit(7)
        return Decision.final(os.getpid())


class Telling(AgentModule):
    def __init__(self, given=None):
        super().__init__()
        self.given = given

    def decide(self, state, observation):
        return Decision.final(repr(self.given))
