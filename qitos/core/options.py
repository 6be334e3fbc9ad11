"""What a run chooses for all its jobs. It is stored with the run, and travels with each job."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class Sizes(BaseModel):
    """How much a model is shown at once: in characters, except for `pictures`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    page: int = Field(default=24_000, ge=2000)
    """Of a file, a search or a web page."""
    result: int = Field(default=100_000, ge=200)
    """Of any tool's result."""
    tree: int = Field(default=3000, ge=200)
    """Of the workspace's tree."""
    files: int = Field(default=100_000, ge=0)
    """Of all files together, for a method that has no tools to read them."""
    check: int = Field(default=4000, ge=200)
    """Of what a check says of the untouched files."""
    evidence: int = Field(default=8000, ge=200)
    """Of the coder's last output, often a diff, which is appended to its report."""
    pictures: int = Field(default=8, ge=0)
    """How many of the task's pictures and scanned pages come with a prompt."""


_SIZES = Sizes()
_SMALL_SIZES = Sizes(
    page=4000, result=16_000, tree=1000, files=16_000, check=1000, evidence=2000, pictures=2
)


class FileLimits(BaseModel):
    """Of a workspace, as it is given and after each change."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    max_files: int = Field(default=100_000, gt=0)
    """Files and links. Folders do not count."""
    max_total_mb: int = Field(default=2048, gt=0)
    max_file_mb: int = Field(default=512, gt=0)


class RunOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    setup: str | None = Field(default=None, pattern=r"\S")
    """A shell command that prepares the environment for code. Only it gets the network."""
    image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    """The container image that code runs in."""
    profile: Literal["default", "small"] = "default"
    """`small` has the examples, short replies and few turns that a very small model needs."""
    prompts: dict[str, str] = {}
    """Templates that replace the built-in ones of these names."""
    sizes: dict[str, int] = {}
    """Those fields of `Sizes` that replace the profile's."""
    stream: bool = False
    """Replies reach the terminal and `events()` as they are written."""
    file_limits: FileLimits = FileLimits()
    tool_timeout: float = Field(default=3600, gt=0, allow_inf_nan=False)
    """Seconds for a tool with no `timeout` of its own, besides its waits for models and jobs."""
    job_timeout: float = Field(default=6 * 3600, gt=0, allow_inf_nan=False)
    """The same for a job."""

    @field_validator("sizes")
    @classmethod
    def _within_bounds(cls, sizes: dict[str, int]) -> dict[str, int]:
        Sizes.model_validate(sizes)
        return sizes

    @property
    def has_environment(self) -> bool:
        return bool(self.setup or self.image)

    @property
    def small(self) -> bool:
        return self.profile == "small"

    @property
    def turns(self) -> int:
        """How many turns an agent with tools has, unless it is given a number."""
        return 10 if self.small else 50

    @property
    def shown(self) -> Sizes:
        base = _SMALL_SIZES if self.small else _SIZES
        return base.model_copy(update=self.sizes) if self.sizes else base
