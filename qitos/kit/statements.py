"""Where a reply says what its answer is: in a box, in a tag, or after a label in any language."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

_ANSWER = (
    "antwort|antwoord|respuesta|resposta|risposta|réponse|răspuns(?:ul)?|svar(?:et)?|vastaus"
    "|odpowiedź|odpověď|odgovor|válasz|cevap|yan\u0131t|απάντηση|ответ|відповідь"
    "|jawaban(?:nya)?|jawapan|sagot|đáp án|trả lời|jibu|ìdáhùn"
    "|إجابة|جواب|پاسخ|תשובה|उत्तर|जवाब|উত্তর|సమాధానం|பதில்|விடை|คำตอบ"
    "|答案|答え|回答|解答|正解|答|정답|답변|답"
)
_IS = (
    r"(?: \w+)? (?:is|ist|lautet|est|es|é|è|este|er|är|je|to|on|adalah|ialah|là|ay|ni|είναι|это"
    r"|هي|هو|היא|है|হলো|হল)(?= |:|\n)| ?(?:应该是|应为|是|为|為|选|は|은|는|คือ)"
)
_LABEL = re.compile(
    r"\banswer(?: to [^.\n]{1,80}?)? is\b(?: ?:)?"
    r"|\banswer ?:|^[# ]*(?:final )?answer *$|^####(?= *[-$]*[\d.,/]+ *$)"
    rf"|(?<![a-z])(?:{_ANSWER})"
    rf"(?:(?:{_IS})(?: ?:)?|(?: \w+)? ?:| [\u2014\u2013]|(?= ?\$?\d))",
    re.I | re.M,
)
# Amid the reasoning these words are a supposition, so they count only in the last sentence.
_WOULD_BE = re.compile(
    r"\banswer (?:would|should|must|will) be:? ((?:(?![.!?] )[^\n]){1,80})\Z", re.I
)
_OPENS_A_LIST = re.compile(r"[#\s]*step 1\b|[ ]*\n[#\s]*(?:1[.)] +\S|\(?A\) .*\n+\(?B\))", re.I)
_ANY_LABEL = re.compile(r"([^\d\s:#>-][^\d:.!?]{0,24}): *(\S.*)")
_NO_ANSWER = re.compile(r"note|source|confiden|explan|reason|check|step|example|hint", re.I)
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| (?P<bare>[^\s${]+))")
_BRACES = re.compile(r"\\[{}]|[{}]")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[()]|\\quad|\\text\{ ?and ?\}|and){1,20}")
_TAG = re.compile(r"<((?:final_)?answer)>((?:(?!<\1>).){1,2000}?)</\1>", re.I | re.S)
# What is left of "Final Answer: 42" and a remark, once the label has been dropped.
_OPENING_NUMBER = re.compile(r"(?!1\.\s)(\$?-?\d[\d.,/]*%?)(?:[ \t]*\n\s*|(?<=\.) )(?=[^\W\d]{2})")
_EMPHASIS = re.compile(
    r"(?<![\w)])\*\*|\*\*(?![\d(])|(?<=\w\w)(?<!\d)\*\*|(?<![\w*])([*_])([^\s*_](?:[^*_\n]{0,80}\S)?)\1(?!\w)"
)
_NARROWED = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_LONGEST = 2000
_MOST_LABELS = 20

SENTENCE_END = re.compile(
    r"""[\n。।]+ | (?<=[.!?])\s+(?=(?:It|This|That|The|There|They|He|She|We|I|So)\s)
    | (?<=[.!?])\s+(?=[^\W\d_a-z])(?![A-Z]\.)(?<!\b(?:St|Dr|Mr|Ms|Mt|vs)\.\s)(?<!\bMrs\.\s)
      (?<!\bv\.\s)(?<!\.[A-Z]\.\s)(?<![\w.][ ][A-Z]\.\s)""",
    re.X,
)


@dataclass(frozen=True)
class Statement:
    claim: str
    line: str
    """The claim with the rest of its line, in case a full stop was part of it."""
    after: str | None = None
    """What follows the claim, unless a box or a tag encloses it."""
    guessed: bool = False
    """It follows a last label that is no word for "answer" known here."""


def cleaned(text: str) -> str:
    """Without Markdown's emphasis, and with full-width letters and digits as the usual ones."""
    return _EMPHASIS.sub(r"\2", text.translate(_NARROWED).replace("\r\n", "\n")).strip()


def statements(text: str) -> Iterator[Statement]:
    """The surest first, and of equally sure ones the last."""
    text = cleaned(text)
    if boxed := _last_boxes(text):
        yield Statement(boxed, boxed)
    for _, tagged in reversed(_TAG.findall(text)):
        if tagged := tagged.strip():
            yield next(statements(tagged), Statement(tagged, tagged))
    for label in reversed(deque(_LABEL.finditer(text), _MOST_LABELS)):
        rest = text[label.end() : label.end() + _LONGEST]
        if _OPENS_A_LIST.match(rest):
            continue
        rest = re.sub(r"\A(\\\[|\$\$)\s*(.*?)\s*(\\\]|\$\$)", r"$\2$", rest.lstrip(), flags=re.S)
        if claim := SENTENCE_END.split(rest, 1)[0].strip():
            yield Statement(claim, rest.partition("\n")[0], rest[len(claim) :])
    if closing := _WOULD_BE.search(text[-_LONGEST:]):
        yield Statement(closing[1], closing[1], "")
    if opening := _OPENING_NUMBER.match(text):
        yield Statement(opening[1], opening[1], text[opening.end() :])
    *_, before, last = ["", "", *filter(None, map(str.strip, text[-_LONGEST:].splitlines()))]
    labelled = _ANY_LABEL.fullmatch(last) if before and not _ANY_LABEL.match(before) else None
    if labelled and len(labelled[2].split()) <= 4 and not _NO_ANSWER.search(labelled[1]):
        yield Statement(labelled[2], labelled[2], guessed=True)


def _last_boxes(text: str) -> str:
    """Boxes that stand side by side, as the two roots of an equation may, are one answer."""
    found: list[str] = []
    end = 0
    for box in _BOX.finditer(text):
        closed = box.end() if box["bare"] else _closing(text, box.end())
        content = box["bare"] or text[box.end() : closed - 1].strip()
        if closed > box.start() >= end and content:
            beside = found and _BETWEEN_BOXES.fullmatch(text, end, box.start())
            found, end = [*found, content] if beside else [content], closed
    return ", ".join(dict.fromkeys(found))


def _closing(text: str, start: int) -> int:
    """Where the group that opens just before `start` ends. 0 if it never does."""
    depth = 1
    for brace in _BRACES.finditer(text, start, start + _LONGEST):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    return 0
