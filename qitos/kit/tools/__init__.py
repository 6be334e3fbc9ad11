"""Tools that come with qitos."""

from qitos.kit.tools.code import run_python, run_shell
from qitos.kit.tools.editing import edit_file, write_file
from qitos.kit.tools.files import FILE_TOOLS, list_files, read_file, search_files

WORKSPACE_TOOLS = (
    run_shell,
    run_python,
    read_file,
    edit_file,
    write_file,
    search_files,
    list_files,
)
"""All that a model needs to work on a project."""

__all__ = [
    "FILE_TOOLS",
    "WORKSPACE_TOOLS",
    "edit_file",
    "list_files",
    "read_file",
    "run_python",
    "run_shell",
    "search_files",
    "write_file",
]
