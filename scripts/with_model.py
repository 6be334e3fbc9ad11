"""Run a command against the local model, and stop the model when the command ends."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from local_model import DEFAULT, FOR_TESTS, client_variables, prepare_server
from toolbox import say

ENDPOINT_VARIABLES = {"QITOS_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY", "QITOS_CONFIG"}
ENDPOINT_FLAGS = {"--model", "--base-url", "--config"}


def endpoint_configured(flags: Sequence[str] = ()) -> bool:
    return any(os.environ.get(name) for name in ENDPOINT_VARIABLES) or any(
        flag.partition("=")[0] in ENDPOINT_FLAGS for flag in flags
    )


def run(command: Sequence[str], *, local_model: bool, for_tests: bool = False) -> int:
    """Run the command, with or without the local model, and return its exit code."""
    if not local_model:
        return run_to_end(command, {})
    try:
        server = prepare_server([DEFAULT, *FOR_TESTS] if for_tests else [DEFAULT])
        variables = client_variables(server)
        if for_tests:
            variables["TEST_MODELS_URL"] = variables["OPENAI_BASE_URL"]
        with server.running():
            say(f"Using {DEFAULT.source}, a local toy: expect slow and often wrong answers.")
            return run_to_end(command, variables)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def run_to_end(command: Sequence[str], variables: Mapping[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env={**os.environ, **variables})
    except OSError as error:
        say(f"Cannot run {command[0]}: {error.strerror}")
        return 127
    # The terminal sends Ctrl-C to the command as well; it gets the time to wind down.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _frame: process.send_signal(number))
    code = process.wait()
    return code if code >= 0 else 128 - code  # Death by signal, as a shell reports it.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--if-needed", action="store_true", help="prefer an endpoint set in the environment"
    )
    parser.add_argument(
        "--for-tests", action="store_true", help="also serve the models that only tests use"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND")
    args = parser.parse_args()
    if not args.command:
        parser.error("name a command to run")
    local_model = not (args.if_needed and endpoint_configured())
    return run(args.command, local_model=local_model, for_tests=args.for_tests)


if __name__ == "__main__":
    sys.exit(main())
