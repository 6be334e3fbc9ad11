import io

import PIL.Image

from qitos.engine.workspace import Workspace
from qitos.kit.tools.documents import pictures_of


def picture(kind="PNG", color="red", size=(60, 80), **options):
    data = io.BytesIO()
    PIL.Image.new("RGB", size, color).save(data, kind, **options)
    return data.getvalue()


def test_the_pictures_of_a_file():
    given = {"a.PNG": picture(), "b.pdf": picture("PDF"), "c.txt": b"x", "d.pdf": b"damaged"}
    files = Workspace().with_files(given)
    names = [image.name for path in given for image in pictures_of(files, path)]
    assert names == ["a.PNG", "b.pdf, page 1 of 1"]
