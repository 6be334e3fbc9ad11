"""Get the local models ready: download each, convert it and import it into Ollama, once.

Each step leaves a file that marks it as done and then deletes its input, so an
interrupted run is picked up by the next and only one copy of a model remains.
"""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ollama_server import OllamaServer
from toolbox import ROOT, SCRIPTS, TOOLS, ensure_program, installing, say

HOME = TOOLS / "model"


@dataclass(frozen=True)
class LocalModel:
    name: str
    """In Ollama, and of its file in scripts/modelfiles."""
    source: str
    gigabytes: float
    """Of the download. The converted model is a little over half of that."""
    folder: Path
    """Holds the mark that it is imported, and until then the work in progress."""


DEFAULT = LocalModel("smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3.4, HOME)
# The default model can neither call tools natively nor see. The tests need one that does each.
FOR_TESTS = [
    LocalModel("smollm3-3b", "HuggingFaceTB/SmolLM3-3B", 6.2, HOME / "smollm3"),
    LocalModel("smolvlm-256m", "HuggingFaceTB/SmolVLM-256M-Instruct", 0.5, HOME / "smolvlm"),
]


def prepare_server(models: Sequence[LocalModel] = (DEFAULT,), port: int = 0) -> OllamaServer:
    """Return a server, not yet running, that has the models."""
    with installing("model"):
        missing = [model for model in models if not (model.folder / "imported").exists()]
        if missing:
            announce(missing)
        program = ensure_program("ollama")
        for model in models:
            work = model.folder / "work"
            if model in missing:
                if not (work / "model.gguf").exists():
                    download_and_convert(model, work)
                shutil.rmtree(work / Path(model.source).name, ignore_errors=True)
                import_into(OllamaServer(program, HOME), model, work)
                (model.folder / "imported").touch()
            shutil.rmtree(work, ignore_errors=True)
    return OllamaServer(program, HOME, port)


def announce(models: Sequence[LocalModel]) -> None:
    sizes = [model.gigabytes for model in models]
    kept = 0.55 * sum(sizes)
    say("Setting up for small local models. This happens once, and downloads:")
    for model in models:
        say(f"  {model.source} from Hugging Face, {model.gigabytes} GB")
    say("  Ollama from conda-forge, and a converter, 60 MB")
    say(f"It keeps {kept:.1f} GB in {TOOLS}, and needs {max(sizes)} GB more for a moment.")
    say("To use your own endpoint instead, press Ctrl-C and set OPENAI_BASE_URL and QITOS_MODEL.")


def client_variables(server: OllamaServer) -> dict[str, str]:
    """The environment variables that point qitos at the model."""
    return {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.port}/v1",
        "QITOS_MODEL": DEFAULT.name,
        "QITOS_CONFIG": str(SCRIPTS / "local-model.yaml"),
    }


def download_and_convert(model: LocalModel, work: Path) -> None:
    # The converter's packages get an environment of their own, which goes with `work`.
    uv = [sys.executable, "-m", "uv", "--quiet"]
    python = work / "venv/bin/python"
    checkpoint = work / Path(model.source).name
    packages = ["-r", "scripts/requirements-convert.txt", "-c", "constraints.txt"]
    run_step(*uv, "venv", "--clear", "--python", sys.executable, work / "venv")
    run_step(*uv, "pip", "install", "--python", python, *packages)
    run_step(python, SCRIPTS / "download_model.py", model.source, checkpoint)
    say(f"Converting {model.name}")
    run_step(python, SCRIPTS / "to_gguf.py", checkpoint, work / "model.gguf")


def import_into(server: OllamaServer, model: LocalModel, work: Path) -> None:
    say(f"Importing {model.name} into Ollama")
    # A Modelfile's FROM is relative to itself.
    modelfile = shutil.copy(SCRIPTS / "modelfiles" / model.name, work)
    with server.running():
        result = subprocess.run(
            [server.program, "create", model.name, "--file", modelfile],
            env=server.environment,
            capture_output=True,  # It draws its spinner even without a terminal.
            text=True,
        )
    if result.returncode:
        reason = result.stderr.rpartition("Error: ")[2].strip()
        raise SystemExit(f"Ollama could not import the model: {reason}\nSee {server.log}")


def run_step(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode:
        raise SystemExit("The local model is not ready. The same command goes on from here.")
