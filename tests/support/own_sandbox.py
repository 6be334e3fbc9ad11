"""Sandboxes as a user would write them."""

from qitos.kit.sandbox import Execution, open_sandbox


class Parrot:
    name = "parrot"

    def __init__(self, settings):
        self._settings = settings

    def describe(self):
        return "It only repeats."

    def run(self, language, code, folder, cancel, timeout=None):
        return Execution(0, f"{language}: {code}")


class Stamped:
    """The built-in sandbox, with each output marked."""

    name = "stamped"

    def __init__(self, settings, environment=None):
        self._inner = open_sandbox(settings.model_copy(update={"backend": "auto"}), environment)

    def describe(self):
        return self._inner.describe()

    def run(self, language, code, folder, cancel, timeout=None):
        done = self._inner.run(language, code, folder, cancel, timeout)
        return Execution(done.returncode, f"stamped {done.output}", done.timed_out)
