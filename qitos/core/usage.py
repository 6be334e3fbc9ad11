"""What model calls cost."""

from dataclasses import dataclass

TOKEN_KINDS = ("cached_tokens", "cache_write_tokens", "reasoning_tokens")
"""The fields of `Usage` that count parts of the input and output."""


@dataclass(frozen=True)
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """None when any call had no price."""
    estimated: bool = False
    """Whether any token count is our estimate, because the endpoint reported none."""
    cached_tokens: int = 0
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that was written to it."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that the model spent on thinking."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.estimated or other.estimated,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


def estimate_tokens(text: str) -> int:
    """About four bytes of UTF-8 make a token, in English and in code."""
    return len(text if text.isascii() else text.encode(errors="replace")) // 4 + 1
