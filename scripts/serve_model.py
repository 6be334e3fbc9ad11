"""Keep the local model up on a fixed loopback port, until Ctrl-C."""

import argparse
import shlex
from contextlib import suppress

from local_model import client_variables, prepare_server
from toolbox import say


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    server = prepare_server(port=parser.parse_args().port)
    with server.running() as process:
        say("The local model is up until you press Ctrl-C. In another terminal:")
        for name, value in client_variables(server).items():
            print(f"export {name}={shlex.quote(value)}", flush=True)
        process.wait()
    raise SystemExit(f"Ollama stopped. See {server.log}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
