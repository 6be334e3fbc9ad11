"""Models with code of their own."""

import os

from qitos.core.model import Model, Reply
from qitos.core.usage import Usage
from qitos.models import OpenAICompatibleModel


class Redacting(OpenAICompatibleModel):
    def complete(self, request, control):
        for message in request.messages:
            message["content"] = message["content"].replace("hunter2", "***")
        return super().complete(request, control)


class Signing(Model):
    word = "plain"
    has_price = True

    def complete(self, request, control):
        return Reply(f"{self.word} {os.getpid()}", Usage(1, 10, 2, 0.25))


class Worded(Signing):
    def __init__(self, word):
        self.word = word


hello = Worded("hello")
