"""Reads in an error what the server may be refusing. `Call` takes the first that it can change."""

import re
from collections.abc import Iterator

from qitos.models.dialect import Dialect
from qitos.models.faults import Fault, Kind

FOR_ONE_CALL = frozenset(
    {"these_images", "these_tools", "these_thoughts", "thinking_now", "long_silence"}
)
"""These come of one conversation or one moment, so later calls do not inherit them."""

_UNSUPPORTED = re.compile(
    r"unsupported|n[o']t (be )?(support|allow|permit)|unrecognized|unknown(?! error)|deprecated"
    r"|\bonly\b",
    re.I,
)
_PARAMETERS = {
    "max_tokens": r"max_tokens",
    "temperature": r"temperature",
    "stop": r"stop(_sequences)?",
    "stream_options": r"stream_options",
    "include": r"include|encrypted content",
    "cache_control": r"cache_control",
    "adaptive": r"adaptive",
    "output_effort": r"effort|output_config",
    "reasoning_effort": r"reasoning([._]effort)?|thinking",
    "reasoning": r"reasoning_content|reasoning_details|extra_content",
}
"""Each with the words that name it, in an error that calls it unsupported."""
_FORMAT = (
    r"response.format|json.(schema|object|mode)|structured.output|grammar"
    r"|text\.format|output_config|output format"
)
_WORDINGS = {
    name: re.compile(wording, re.I)
    for name, wording in {
        "unstreamed": r"only supports? stream|stream(ing)?.{0,12}(must be|required|=\s?true)"
        r"|enable (the )?stream|non.?stream(ing)?.{0,30}not (support|allow)"
        r"|not support non.?stream|only support(ed)?.{0,20}stream|for non.?streaming calls",
        "stream": r"(n[o']t support|cannot use|verified to).{0,30}stream"
        r"|\bstream(ing)?\b.{0,30}(not |un)(yet )?(support|allow)",
        "strict": r"\bstrict\b|invalid (json )?schema|additionalProperties|compiled grammar"
        r"|schemas? (is too|contains? too)|tools\.\d+\.(custom|input_schema)",
        "json_schema": _FORMAT,
        "json_object": _FORMAT,
        "system": r"system (role|message|prompt)s? (is |are )?not supported"
        r"|does not support 'system'|developer instruction is not enabled",
        "unsigned_calls": r"missing.{0,20}thought.?signature",
        "missing_reasoning": r"missing.{0,12}reasoning_content"
        r"|reasoning_content.{0,40}(is missing|must be passed back)",
        "user_after_tool": r"role 'user' after role 'tool'|roles must alternate",
        "foreign_ids": r"tool.?call.?ids?\b|tool_calls\[\d+\]\.id|tool_use(\.id|` ids)"
        r"|function calls and responses|role 'tool' must be a response",
        "edited_prompts": r"bound to a different conversation",
        "these_thoughts": r"(invalid|corrupted).{0,20}signature|signature.{0,20}not valid"
        r"|encrypted.content|thinking. blocks?\b|'rs_\w+'|type 'reasoning'",
        "thinking_now": r"expected .thinking. or|must start with a thinking block",
        "these_images": r"image",
        "these_tools": r"\btools\b|tool.?(call|use|choice)|function.?(call|declaration)",
    }.items()
}
_BY_KIND = {
    Kind.NO_TOOLS: "tools",
    Kind.NO_IMAGES: "images",
    Kind.NO_CHAT: "chat",
    Kind.NO_RESPONSES: "responses",
    Kind.STOPPED_EARLY: "stop",
    Kind.GATEWAY_TIMEOUT: "long_silence",
}
_MOST_TOKENS = re.compile(r"max_tokens.{0,60}?(?:\d >|at most|less than or equal to|<=) (\d{3,9})")
_MOST_IMAGES = re.compile(
    r"(?:at most|up to|maximum of|more than) (\d{1,4}) image"
    r"|images.{0,40}(?:allowed(?: of|:)|max is|limit of) (\d{1,4})"
    r"|multiple images|(?:only|than|supports?) (?:one|1|a single) image",
    re.I,
)


def refusing(name: str) -> Dialect:
    return Dialect(frozenset({name}))


def lessons_in(fault: Fault) -> Iterator[Dialect]:
    if fault.kind in _BY_KIND:
        yield refusing(_BY_KIND[fault.kind])
    # The text of a broken 200 is no error message, so it may name a parameter by chance.
    erred = fault.kind is Kind.BROKEN and fault.status not in (None, 200)
    if not (fault.kind is Kind.REJECTED or erred):
        return
    if found := _MOST_TOKENS.search(fault.said):
        yield Dialect(max_tokens=int(found[1]))
    if found := _MOST_IMAGES.search(fault.said):
        most = int(found[1] or found[2] or 1)
        yield Dialect(max_images=most) if most else refusing("images")
    if _UNSUPPORTED.search(f"{fault.code} {fault.said}"):
        yield from map(refusing, _unsupported(fault))
    if fault.param == "stream":
        yield from map(refusing, ["stream", "unstreamed"])
    said = f"{fault.param} {fault.code} {fault.said}"
    yield from (refusing(name) for name, wording in _WORDINGS.items() if wording.search(said))


def _unsupported(fault: Fault) -> Iterator[str]:
    for name, words in _PARAMETERS.items():
        if not re.search(rf"\b({words})\b", fault.param or fault.said, re.I):
            continue
        # Rename max_tokens only if its name is refused. That cannot fix a value too large.
        renamed = fault.code == "unsupported_parameter" or "max_completion" in fault.said
        # A model that lists the efforts that it takes should not run at another, unasked.
        has_others = re.search(r"supported (values|levels)", fault.said, re.I)
        if renamed if name == "max_tokens" else not ("effort" in name and has_others):
            yield name
