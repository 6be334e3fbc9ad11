"""Finding the answer in a model's free text, to score it or to count it as a vote."""

import json
import re
from contextlib import suppress
from typing import Any

from qitos.kit.numerals import FORMULA, numerals, plain, value
from qitos.kit.statements import SENTENCE_END, Statement, cleaned, statements

_USUAL_LETTERS = "ABCDEFGHIJ"
# "A cat", "I think" and "E. coli" begin with no choice.
_LEADING_LETTER = re.compile(
    r"(?i:(?:option|choice) )?(?:[(\[]([A-Za-z])[)\]]|([A-Za-z])(?:\)|\.?$)"
    r"|([A-Z])(?:[:,]|\. (?!coli)| -| ?\u2014| \(| because\b| is (?:the )?(?:correct|right|best)))"
)
_NAMED_LETTER = re.compile(
    r"(?i:\b(?:choose|pick|select|go with|(?:option|choice|one)(?: is|:)|it(?:'s| is))"
    r"(?: option| choice)?:?) "
    r"\(?([A-Z])\b(?!['\w]| (?!because|as\b|since)[a-z])"
    r"|\b([A-Z])\)? is (?:the )?(?:correct|right|best)\b"
)
_BRACKETED_LETTER = re.compile(r"(?<!\w)\(([A-Z])\)|\b[Oo]ption ([A-Z])\b")
_LONE_LETTER = re.compile(r"(?<![A-Za-zÀ-ž\d°.-])(?<!\d )([A-Z])(?![A-Za-zÀ-ž\d+#'\u2019-])")
# A colon, a word for "option", or one as short as "is" or "the". Not "vitamin" or "Charles".
_BEFORE_A_LETTER = re.compile(
    r"(?::|\b(?:op[cçtz]\w+|lett?r[ae]|letter|(?!(?:of|in|to|at|by|or|and|for) )\w{1,3})) \(?\Z",
    re.I,
)
_SEVERAL_LETTERS = re.compile(
    r"\(?[A-Z]\)?(?: ?[,/&] ?|,? (?:or|and) )\(?[A-Z]\)?(?:\.|, (?!I)| ?$| or)"
)
# Cyrillic letters that look like ours, and the Arabic ones that number a list.
_OTHER_SCRIPTS = dict(
    zip("\u0410\u0412\u0421\u0415\u0623\u0628\u062c\u062f", "ABCEABCD", strict=True)
)
_ASIDE = re.compile(r"(?<=\S) \((?=.*\))(?!.*\) ?[-+*/=])|,? (?:because|since|as|which)\b")
_LEAD = re.compile(
    r"\W*(?:(?:about|approximately|around|roughly|exactly|therefore|thus|equal to)\W+)*", re.I
)
_JOINED = re.compile(r"[^\w]*(?:(?:or|and|to)\b\W*)?", re.I)
_CODE = re.compile(r"^(?:```|(?:def|class) \w+.*:$)", re.M)
_MORE_THAN_A_UNIT = re.compile(
    r"\b(?:not|than|[ap]\.?m|bce?|thousand|[mb]illion|january|february|march|april|may|june|july"
    r"|august|september|october|november|december|sqrt|pi)\b|\d(?:[xyzn]|[ap]m)\b|[\\^<>√π_]",
    re.I,
)


def stated_answer(text: str) -> str | None:
    """What a reply itself marks as its answer."""
    return next((one.claim for one in statements(text)), None)


def without_aside(claim: str) -> str:
    """`18` of `18 (9 * 2)` or of `18, since 9 * 2 is that`."""
    return _ASIDE.split(claim, 1)[0]


def final_number(text: str) -> str | None:
    """The number that a reply states, or its last. A stated `4\\pi` or `3 or 4` comes whole."""
    for statement in statements(text):
        if not statement.guessed and (found := _quantity(statement)):
            return found
    text = plain(cleaned(text))
    if not (last := numerals(text)[-1:]):
        return None
    factor = re.compile(r" ?(?:\\pi|π|\\sqrt|√)").match(text, last[0].end())
    return last[0][0] + (factor[0] if factor else "")


def _quantity(statement: Statement) -> str | None:
    claim = without_aside(plain(statement.claim))
    worked_out = "=" in claim and not re.search(r"=.*(?:, | and ).*=", claim)
    result = claim.rpartition("=")[2].strip() if worked_out else claim
    found, is_enclosed = numerals(result), statement.after is None
    if FORMULA.search(result) and (is_enclosed or not re.search(r"\b[a-z]{3,} [a-z]{2}", result)):
        return result
    if "=" in result:  # Several unknowns.
        return result
    # "Answer:" may open a whole sentence, or the reasoning.
    if not found or not (is_enclosed or _LEAD.fullmatch(result, 0, found[0].start())):
        return None
    if "=" in (statement.after or "") and (worked_out or len(result.split()) > 3):
        return None
    several = found[1:] and _JOINED.fullmatch(result, found[0].end(), found[1].start())
    return result if several else found[0][0]


def chosen_letter(text: str, letters: str = _USUAL_LETTERS) -> str | None:
    """The choice that a reply makes among `letters`. None if it makes none, or several."""
    for statement in statements(text):
        claim = plain(statement.claim).strip("\"'“”「」")
        if _SEVERAL_LETTERS.match(claim):
            return None
        letter = _OTHER_SCRIPTS.get(claim.strip("().")) or _leading_letter(claim)
        if letter := letter or _lone_letter(claim, letters):
            return letter if letter in letters else None
    text, offered = plain(cleaned(text)), set(letters)
    if named := [one for one in map("".join, _NAMED_LETTER.findall(text)) if one in offered]:
        return named[-1]
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if len(lines[-1].strip("(). ")) == 1 and (letter := _leading_letter(lines[-1])) in offered:
        return letter
    found = offered.intersection(map(_leading_letter, lines))
    found = found or offered.intersection(map("".join, _BRACKETED_LETTER.findall(text)))
    if found:
        return found.pop() if len(found) == 1 else None
    return _lone_letter(SENTENCE_END.split(lines[-1].rstrip("。।"))[-1], letters)


def _leading_letter(text: str) -> str | None:
    found = _LEADING_LETTER.match(text)
    return "".join(found.groups("")).upper() if found else None


def _lone_letter(sentence: str, letters: str) -> str | None:
    """For any language: its only such capital, if that ends it or stands amid another script."""
    found = [one for one in _LONE_LETTER.finditer(sentence) if one[1] in letters]
    if len({one[1] for one in found}) != 1 or re.search(r"\bnot\b|n't|[=+\\]", sentence):
        return None
    last = found[-1]
    ends = not sentence[last.end() :].strip(".!)] ")
    is_introduced = ends and _BEFORE_A_LETTER.search(sentence[-60:][: last.start() - len(sentence)])
    return last[1] if is_introduced or not re.search(r"[a-z\d]", sentence) else None


def _structured(text: str) -> Any:
    """A JSON object, or a list of more than numbers, in which every field counts."""
    stated = re.split(r"(?i)final answer[*_]*:[*_]*", text)[-1].strip()
    with suppress(ValueError, RecursionError):
        match data := json.loads(re.sub(r"\A```(json)?|```\Z", "", stated)):
            case dict():
                return data
            case list() if not all(isinstance(one, int | float) for one in data):
                return data
    return None


def ballot(text: str) -> str:
    """What a reply answers, in a form that is equal for replies that agree."""
    if (data := _structured(text)) is not None:
        return json.dumps(data, sort_keys=True, ensure_ascii=False)
    if _CODE.search(text) and "\\boxed" not in text:
        blocks = re.findall(r"^```\w*\n(.*?)^```", text, re.S | re.M) or [text]
        if all(one.guessed for one in statements(text.rpartition("```")[2])):
            return "\n".join(line.rstrip() for line in blocks[-1].splitlines() if line.strip())
    stated = (marked := stated_answer(text)) and plain(marked)
    said = stated or plain(cleaned(text))
    if letter := chosen_letter(said if stated is None else f"<answer>{stated}</answer>"):
        return letter
    claim = without_aside(stated) if stated else SENTENCE_END.split(said.rstrip("。।"))[-1]
    result = claim.rpartition("=")[2] if claim.count("=") == 1 or stated is None else claim
    numbers = numerals(result)
    # Prose leads up to its last number, whereas every number of a list or a date counts.
    is_prose = stated is None and len(re.findall(r"[^\W\d]{2,}", result)) > 2
    if numbers and (len(numbers) == 1 or is_prose) and not _MORE_THAN_A_UNIT.search(result):
        return str(value(numbers[-1]))
    words = said.casefold().strip(" .!\"'“”_。").split()
    if stated and not re.search(r"(?<![\\a-z])[^\W\d]{2}", stated, re.I):
        return "".join(words)  # Spaces mean nothing in a formula.
    return " ".join(words[1:] if words[1:] and words[0] in ("a", "an", "the") else words)
