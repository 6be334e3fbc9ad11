"""A run's options from flags and the config, and `qitos prompts`."""

import textwrap
from collections.abc import Mapping
from typing import Any

from qitos.commands.config_file import dotted, read_yaml, refuse_unknown, section, spelled
from qitos.commands.flags import Flags
from qitos.commands.model_config import validated
from qitos.core.errors import UsageError
from qitos.core.options import RunOptions, Sizes
from qitos.core.prompts import built_in_prompts


def is_option(key: str) -> bool:
    return key in RunOptions.model_fields or key.startswith("sizes.")


def layered(base: RunOptions, *layers: Mapping[str, Any]) -> RunOptions:
    """`base` under those keys of each layer that are options. The last layer wins."""
    chosen = base.model_dump()
    for layer in layers:
        for key, value in dotted(layer, ["sizes"]).items():
            if key.startswith("sizes."):
                chosen["sizes"][key.removeprefix("sizes.")] = value
            elif key == "prompts":
                chosen[key] |= _prompts(value)
            elif is_option(key):
                chosen[key] = spelled(value) if key == "profile" else value
    sizes = validated(Sizes, section(chosen["sizes"], "sizes"), "sizes")
    chosen["sizes"] = sizes.model_dump(exclude_unset=True)
    return validated(RunOptions, chosen, "the settings")


def _prompts(given: Any) -> dict[str, Any]:
    """A file's name, or the prompts themselves."""
    own = read_yaml(given, "prompts") if isinstance(given, str) else section(given, "prompts")
    prompts = dotted(own)
    for name, text in prompts.items():
        if not isinstance(text, str):
            raise UsageError(f"The prompt {name} must be text. Write `{name}: |` and indent it.")
    return prompts


def print_prompts(flags: Flags) -> int:
    prompts = built_in_prompts(layered(RunOptions(), flags).profile)
    wanted = list(map(spelled, flags.get("names", [])))
    refuse_unknown(wanted, {*prompts, *(name.partition(".")[0] for name in prompts)}, "the prompts")
    for name, text in prompts.items():
        if not wanted or name in wanted or name.partition(".")[0] in wanted:
            print(f"{name}: |\n{textwrap.indent(text, '  ')}")
    return 0
