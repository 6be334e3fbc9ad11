"""Download a checkpoint from Hugging Face, going on from where an earlier run stopped.

`hf_hub_download` would start an interrupted file again from its first byte.
"""

import argparse
import hashlib
import signal
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, list_repo_files
from huggingface_hub.file_download import http_get


def download_weights(model: str, target: Path) -> None:
    url = hf_hub_url(model, target.name)
    remote = get_hf_file_metadata(url)
    partial = target.with_name(f"{target.name}.part")
    with partial.open("ab") as file:
        http_get(
            url,
            file,
            resume_size=file.tell(),
            expected_size=remote.size,
            displayed_filename=target.name,
        )
    with partial.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != remote.etag:  # A large file's ETag is its SHA-256.
        partial.unlink()
        raise OSError(f"{target.name} arrived damaged and was deleted")
    partial.replace(target)


def main() -> None:
    parser = argparse.ArgumentParser(description="Download a checkpoint from Hugging Face.")
    parser.add_argument("model", help="e.g. HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("folder", type=Path, help="where to put its files")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    try:
        for name in list_repo_files(args.model):
            target = args.folder / name
            if name != target.name:  # Subfolders hold other formats.
                continue
            if target.suffix in (".json", ".jinja"):
                hf_hub_download(args.model, name, local_dir=args.folder)
            elif target.suffix == ".safetensors" and not target.exists():
                download_weights(args.model, target)
    except Exception as error:  # The hub's and its HTTP client's errors share no base class.
        raise SystemExit(f"Could not download {args.model}: {error}") from error


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C without a traceback.
    main()
