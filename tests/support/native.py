"""Replies and checks for scripting a model that calls tools natively."""

import io
import json
import secrets

import PIL.Image

from qitos.core.messages import images_in
from qitos.core.model import ModelSpec, Reply
from qitos.core.usage import Usage
from qitos.testing import ScriptedModel


def calling(*calls, text="", **more):
    """Each call is a tool's name and its arguments: a dict, or the text that a model wrote."""
    made = [
        {
            "id": f"call_{secrets.token_hex(4)}",
            "name": name,
            "arguments": given if isinstance(given, str) else json.dumps(given),
        }
        for name, given in calls
    ]
    return Reply(text, Usage(1, 1, 1), tool_calls=made, **more)


def as_asked(request, *calls):
    """The calls as a model makes them: natively if it is offered tools, and else in text."""
    if request.tools:
        return calling(*calls)
    return "\n".join(f"Action: {name}\nAction Input: {json.dumps(given)}" for name, given in calls)


def specified(script, **spec):
    """A scripted model with a spec, as one at an endpoint has. It is offered tools natively."""
    model = ScriptedModel(script)
    model.spec = ModelSpec(model="scripted", **spec)
    return model


def turn_of(request):
    """How many replies its conversation holds."""
    return sum(message["role"] == "assistant" for message in request.messages)


def picture(shade=0, kind="PNG"):
    data = io.BytesIO()
    PIL.Image.new("RGB", (60, 80), (shade, 0, 0)).save(data, kind)
    return data.getvalue()


def pictures_in(*messages):
    return [image.name for image in images_in([one.get("images") for one in messages])]
