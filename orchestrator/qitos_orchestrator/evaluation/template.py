"""The user's `--template`, and which columns its text depends on."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jinja2

from qitos.core.errors import UsageError
from qitos.engine.disk import expanded

_JINJA = re.compile(r"\{[{%]")


def template_text(given: str, base: Path) -> str:
    """`given` is the text itself, or the name of a file in `base`."""
    if _JINJA.search(given):
        return given
    try:
        text = (base / expanded(given)).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"The template {given} is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError):
        raise UsageError(
            f"The template {given!r:.80} is no file that can be read, and names no column. "
            "Write a column as {{ question }}."
        ) from None
    if not _JINJA.search(text):
        raise UsageError(f"The template {given} names no column. Write one as {{{{ question }}}}.")
    return text


def _variable(column: str) -> str:
    return re.sub(r"\W+", "_", column.strip())


class Template:
    def __init__(self, source: str) -> None:
        from jinja2.meta import find_undeclared_variables
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: "" if value is None else value,
        )
        # A resume must arrive at the same text.
        del environment.filters["random"], environment.globals["lipsum"]
        environment.globals["zip"] = zip
        try:
            self.variables = find_undeclared_variables(environment.parse(source))
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(
                f"Line {error.lineno} of the template is not valid Jinja: {error.message}"
            ) from None

    def names(self, columns: Collection[str]) -> int:
        return len(self.variables.intersection(map(_variable, columns)))

    def render(self, row: Mapping[str, Any], extras: Mapping[str, str]) -> str:
        values = {"row": row, **extras} | {_variable(name): one for name, one in row.items()}
        try:
            return self._template.render(values).strip()
        except Exception as error:  # An expression in a template can raise anything.
            raise UsageError(
                f"The template failed: {error}. It can use {', '.join(values):.400}."
            ) from None

    def reads(
        self, columns: Collection[str], text: str, row: Mapping[str, Any], extras: Mapping[str, str]
    ) -> bool:
        """Whether `text` would be another without these columns, however they were reached."""
        try:
            return text != self.render(
                {k: one for k, one in row.items() if k not in columns}, extras
            )
        except UsageError:
            return True
