"""The options that several commands share. Nothing here is slow to import."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

COUNT = click.IntRange(min=1)
AMOUNT = click.FloatRange(min=0, min_open=True)
METHODS = "Such as magentic-one, moa or direct; an unknown name lists them all."


def group(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def option(name: str, metavar: Any, text: str, **more: Any) -> Callable[[F], F]:
    return click.option(*name.split(), metavar=metavar, help=text, **more)


def redis(command: F) -> F:
    return group(
        option("--redis", "URL", "The cluster's Redis (QITOS_REDIS_URL)."),
        option("--prefix", "NAME", "Keeps clusters on one Redis apart (QITOS_PREFIX)."),
        option("--config", "FILE", "A YAML file of settings (QITOS_CONFIG)."),
    )(command)


def cluster(command: F) -> F:
    text = "s3://bucket/prefix or file:///path, for files and finished runs (QITOS_STORE)."
    return group(redis, option("--store", "URL", text))(command)


def endpoint(command: F) -> F:
    return group(
        option("--model", "NAME", "The model (QITOS_MODEL)."),
        provider,
    )(command)


def provider(command: F) -> F:
    return group(
        option("--base-url", "URL", "The model's endpoint (OPENAI_BASE_URL)."),
        option("--reasoning-effort", "LEVEL", "none, minimal, low, medium, high, xhigh or max."),
    )(command)


def limits(command: F) -> F:
    return group(
        option("--max-in-flight", "N", "Requests open at once, over all processes.", type=COUNT),
        option("--rpm", "N", "Requests per minute, over all processes.", type=AMOUNT),
        option("--tpm", "N", "Tokens per minute, over all processes.", type=AMOUNT),
    )(command)


def budgets(command: F) -> F:
    return group(
        option("--max-steps", "N", "Steps of the method's loop.", type=COUNT),
        option("--token-budget", "N", "Tokens for the run.", type=COUNT),
        option("--cost-budget", "AMOUNT", "Cost for the run. Needs prices.", type=AMOUNT),
        option("--time-budget", "SECONDS", "Time for the run.", type=AMOUNT),
        option("--set", "KEY=VALUE", "A parameter, model.KEY or SPECIALIST.KEY.", multiple=True),
    )(command)


def method_code(command: F) -> F:
    return group(
        option("--tool tools", "MODULE:FUNCTION", "Give the method a tool.", multiple=True),
        option("--verify", "CHECK", "A command or module:function that judges answers."),
    )(command)


def run_options(command: F) -> F:
    return group(
        option("--setup", "COMMAND", "Prepares the environment for code, with the network."),
        option("--image", "NAME", "Run code in this container image."),
        option("--profile", "NAME", "default, or small for a very small model."),
        option("--prompts", "FILE", "Your own prompts. `qitos prompts` prints the built-in ones."),
        option("--tool-timeout", "SECONDS", "Time for a tool call. Default: 1 hour.", type=AMOUNT),
        option("--job-timeout", "SECONDS", "Time for a job. Default: 6 hours.", type=AMOUNT),
    )(command)


def reviews(command: F) -> F:
    return group(
        click.option("--review-plan", is_flag=True, help="Wait for a person to approve each plan."),
        click.option("--approve-code", is_flag=True, help="The same for each piece of code."),
    )(command)


def app(command: F) -> F:
    text = "A module or .py file with your specialists, tools and jobs (QITOS_APPS)."
    return group(option("--app apps", "MODULE", text, multiple=True))(command)


def host(command: F) -> F:
    backends = "auto, bubblewrap, namespaces, sandlock, sandbox-exec, none or module:Class"
    return group(
        app,
        option("--sandbox", "BACKEND", f"What confines model-written code: {backends}."),
        option("--python", "PATH", "The interpreter for model-written code."),
        option("--allow-host", "HOST", "A private host that web_surfer may fetch.", multiple=True),
    )(command)


def embedded(command: F) -> F:
    return group(
        option("--processes", "N", "Worker processes of the embedded cluster.", type=COUNT),
        option("--concurrency", "M", "Jobs at once in each of them.", type=COUNT),
    )(command)


def listening(port: int) -> Callable[[F], F]:
    return group(
        option(
            "--port", "PORT", "0 takes any free one.", type=click.IntRange(0, 65535), default=port
        ),
        option("--host", "ADDRESS", "Any but loopback demands a token.", default="127.0.0.1"),
        option(
            "--server-name names", "NAME", "A further name by which it is reached.", multiple=True
        ),
    )


def particulars(command: F) -> F:
    return group(
        option("--tag tags", "KEY=VALUE", "A label, for `runs` and `usage`.", multiple=True),
        option("--context", "KEY=VALUE", "For tools and jobs, and no prompt.", multiple=True),
    )(command)


def schema(command: F) -> F:
    return group(option("--schema output", "FILE", "A JSON Schema that the answer must fit."))(
        command
    )


def tag_filter(command: F) -> F:
    return group(option("--tag tags", "KEY=VALUE", "Only runs with this tag.", multiple=True))(
        command
    )


def as_json(command: F) -> F:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def out(command: F) -> F:
    text = "Receives the final files, answer.md and changes.patch."
    return group(option("--out", "DIR", text))(command)


def running(command: F) -> F:
    """For each command that makes runs: where they go, and within what."""
    return group(cluster, budgets, run_options, limits, host, embedded)(command)


def driving(command: F) -> F:
    """For each command that drives one run in the foreground."""
    stream = click.option("--stream", is_flag=True, help="Show replies as they are written.")
    return group(as_json, stream, particulars, endpoint, running)(command)
