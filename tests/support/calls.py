"""Makes single model calls, and notes what they report."""

from qitos.core.cancel import CancelToken
from qitos.core.model import CallControl, ModelRequest
from qitos.testing.endpoint import Raw

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": NUMBER}}]


def user(content):
    return {"role": "user", "content": content}


def error(status, message="", **fields):
    return Raw(status, {"error": {"message": message, **fields}})


class Caller(CancelToken):
    """It skips the waits between tries, and is the listener if `listening`."""

    def __init__(self, model, listening=False, bulk=False):
        super().__init__()
        self.model, self.heard = model, []
        self.reports = {"retry": [], "warning": []}
        self.warnings = self.reports["warning"]
        self.control = CallControl(
            self, report=self._report, bulk=bulk, listener=self if listening else None
        )

    def __call__(self, messages=None, **fields):
        request = ModelRequest("direct", messages or [user("Hi")], **fields)
        return self.model.complete(request, self.control)

    def _report(self, kind, message):
        self.reports[kind].append(message)

    def sleep(self, seconds):
        self.check()

    def write(self, text):
        self.heard.append(text)

    def restart(self):
        self.heard.append(None)
