"""Prices and context windows of known models, from the table that ships with `genai-prices`."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from qitos.core.model import ModelSpec
from qitos.core.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_FOR_SALE_ONLY = re.compile(
    r"(?!gpt-oss|gpt-?[2j]|gpt-neo|gpt4all)(gpt-|chatgpt-|o\d|claude-|gemini-|grok-[3-9c])"
    r"|deepseek-(chat|reasoner)$"
)
"""Nobody serves these on their own machine, so at a gateway's URL too they have a price."""


def priced(spec: ModelSpec, usage: Usage) -> Usage:
    """At the user's price, else at the cost that the endpoint stated, else at the table's."""
    if spec.price:
        parts = usage.cached_tokens, usage.cache_write_tokens
        return replace(usage, cost=spec.price.of(usage.input_tokens, usage.output_tokens, *parts))
    known = None if usage.cost is not None else _known(spec.model, spec.base_url)
    if known is None:
        return usage
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    return replace(usage, cost=float(known.model.calc_price(counts, known.provider).total_price))


def has_price(spec: ModelSpec) -> bool:
    return spec.price is not None or _known(spec.model, spec.base_url) is not None


def context_window_of(spec: ModelSpec) -> int | None:
    if spec.context_window:
        return spec.context_window
    known = _known(spec.model, spec.base_url)
    return known.model.context_window if known else None


@lru_cache(maxsize=256)
def _known(model: str, base_url: str) -> "PriceCalculation | None":
    name = model.lower().rpartition("/")[2]  # Without a gateway's prefix, such as `openai/`.
    for_sale = _FOR_SALE_ONLY.match(name)
    if not (for_sale or base_url.startswith("https:")):
        return None  # A local server. The table takes a quarter of a second to load.
    from genai_prices import Usage as Counts
    from genai_prices import calc_price

    with suppress(LookupError):
        return calc_price(Counts(), model, provider_api_url=base_url)
    with suppress(LookupError):
        return calc_price(Counts(), name) if for_sale else None
    return None
