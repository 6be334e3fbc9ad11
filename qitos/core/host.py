"""What a host allows the jobs it runs. Each process has its own; none comes from a job."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

SERVER_NAME = r"^[a-z][a-z0-9_]*$"
BACKENDS = ("auto", "bubblewrap", "namespaces", "sandlock", "sandbox-exec", "none")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SandboxSettings(_Section):
    backend: str = "auto"
    """One of `BACKENDS`, or a `Sandbox` of the user's: `module:Class`, or the class itself."""
    engine: Literal["auto", "podman", "docker"] = "auto"
    """The container engine. By default podman, if it is installed."""
    python: str | None = None
    """The interpreter for model-written code. By default, the one that runs qitos."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for one program, unless the model asks for another timeout."""
    max_timeout: float = Field(default=600, gt=0)
    """The longest timeout that a model may ask for, unless `timeout` is longer."""
    check_timeout: float = Field(default=600, gt=0)
    """Seconds for the user's check. Where only `timeout` is set, the same as that."""
    setup_timeout: float = Field(default=1800, gt=0)
    """Seconds for a set-up command, and for pulling an image."""
    memory_mb: int = Field(default=2048, gt=0)
    max_processes: int = Field(default=64, gt=0)
    max_output: int = Field(default=30_000, gt=0)
    """Characters of output that go back to the model."""
    slots: int | None = Field(default=None, gt=0)
    """Programs that may run at once on this host. By default, one for each CPU."""
    allow_setup: bool | None = None
    """Whether a run may bring a set-up command. Unset, only the user's own processes allow it."""
    allow_images: tuple[str, ...] | None = None
    """Patterns of the images that a run may name. Unset, the user's own processes allow any."""

    @field_validator("backend", mode="before")
    @classmethod
    def _known_backend(cls, given: Any) -> Any:
        if isinstance(given, type):  # Kept by name, which a child process can import.
            if "." in given.__qualname__:
                raise ValueError(f"define {given.__name__} at the top level of a module")
            return f"{given.__module__}:{given.__name__}"
        if given not in BACKENDS and not re.fullmatch(r"[^:]+:\w+", str(given)):
            raise ValueError(f"give one of {', '.join(BACKENDS)}, or your own as module:Class")
        return given

    @model_validator(mode="before")
    @classmethod
    def _check_follows_timeout(cls, given: Any) -> Any:
        # Decided here, because a dump for a child process no longer shows which fields were set.
        if isinstance(given, dict) and "timeout" in given:
            return {"check_timeout": given["timeout"], **given}
        return given


class WebSettings(_Section):
    allow: tuple[str, ...] = ()
    """Private hosts, addresses or networks that the web tools may reach."""
    search: Literal["searxng", "brave", "tavily"] | None = None
    search_url: str | None = None
    search_key_env: str | None = None
    """The environment variable that holds the search provider's key."""
    timeout: float = Field(default=30, gt=0)
    browser: bool = False
    """Whether `web_surfer` drives Chromium instead of fetching pages."""
    browser_path: str | None = None
    """By default, Chromium or Chrome on PATH, or else Playwright's own."""
    browser_sandbox: bool = True
    """Chromium's own sandbox, which it never has as root."""
    browser_slots: int = Field(default=8, gt=0)
    """Jobs of one process that may browse at once."""


class McpServer(_Section):
    """A program to start, or an address to call. Any of its details may hold a secret."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    command: str | None = Field(default=None, repr=False)
    args: tuple[str, ...] = Field(default=(), repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    description: str = ""
    """What it can do, for an orchestrator choosing a specialist."""
    tools: tuple[str, ...] = ()
    """The only tools that the model may call. By default, all."""
    timeout: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command`, to start a program, or `url`")
        if self.headers if self.command else self.args or self.env:
            raise ValueError("`args` and `env` go with `command`, and `headers` with `url`")
        if self.url and not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("`url` must start with http:// or https://")
        return self


class FileCacheSettings(_Section):
    max_mb: int = Field(default=4096, ge=0)
    """Of the files and idle checkouts that this user's processes keep on the host."""


class HostSettings(_Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    sandbox: SandboxSettings = SandboxSettings()
    web: WebSettings = WebSettings()
    file_cache: FileCacheSettings = FileCacheSettings()
    mcp_servers: dict[Annotated[str, Field(pattern=SERVER_NAME)], McpServer] = {}
