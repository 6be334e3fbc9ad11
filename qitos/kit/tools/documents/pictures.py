"""Picture files, and the scanned pages of a PDF, as images."""

import io
from contextlib import closing, suppress
from pathlib import PurePosixPath
from threading import Lock

from qitos.core.errors import ToolError
from qitos.core.messages import Image
from qitos.engine.workspace import Workspace

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
MAX_PAGES = 20
_PDFIUM = Lock()


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def require_viewable(name: str, data: bytes) -> None:
    import PIL.Image

    try:
        PIL.Image.open(io.BytesIO(data)).load()
    except Exception:
        raise ToolError(f"{name} is damaged, or is not a picture.") from None


def pictures_of(files: Workspace, path: str) -> list[Image]:
    """The file itself if it is a picture, or the first scanned pages of a PDF."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in SUFFIXES:
        return [Image(files.digest_of(path), path)]
    found: list[Image] = []
    if suffix == ".pdf":
        with suppress(ImportError, RuntimeError), _PDFIUM:
            import pypdfium2  # type: ignore[import-untyped]

            with closing(pypdfium2.PdfDocument(files.read(path))) as pdf:
                for number, page in enumerate(pdf, 1):
                    if len(found) < MAX_PAGES and not page.get_textpage().count_chars():
                        data = io.BytesIO()
                        page.render(1600 / max(page.get_size())).to_pil().save(data, "JPEG")
                        name = f"{path}, page {number} of {len(pdf)}"
                        found.append(Image.of(data.getvalue(), name))
    return found
