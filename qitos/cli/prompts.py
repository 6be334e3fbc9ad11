"""`qitos prompts`."""

import textwrap
from collections.abc import Sequence

from qitos.config.file import refuse_unknown, spelled, validated
from qitos.config.settings import Settings
from qitos.core.prompts import built_in_prompts


def print_prompts(names: Sequence[str] = (), **flags: str) -> int:
    prompts = built_in_prompts(validated(Settings, flags, "the settings").profile)
    wanted = list(map(spelled, names))
    refuse_unknown(wanted, {*prompts, *(name.partition(".")[0] for name in prompts)}, "the prompts")
    for name, text in prompts.items():
        if not wanted or name in wanted or name.partition(".")[0] in wanted:
            print(f"{name}: |\n{textwrap.indent(text, '  ')}")
    return 0
