"""No module imports itself through others, whether at the top of a file or inside a function."""

from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import grimp
import pytest

DEFERRED = ["qitos.core.agent", "qitos.engine.engine"]
"""`agent.run()` starts the engine, and `Engine.run(cluster=)` a cluster. Only these two modules
may close a circle, and only with an import inside a function."""


@pytest.fixture
def graph():
    graph = grimp.build_graph(
        *("qitos", "qitos_workers", "qitos_orchestrator"),
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    for importer in DEFERRED:
        lines = Path(find_spec(importer).origin).read_text().splitlines()
        for imported in graph.find_modules_directly_imported_by(importer):
            places = graph.get_import_details(importer=importer, imported=imported)
            if all(lines[one["line_number"] - 1].startswith(" " * 8) for one in places):
                graph.remove_import(importer=importer, imported=imported)
    return graph


def a_circle(graph):
    imports = {one: graph.find_modules_directly_imported_by(one) for one in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def test_there_is_no_import_circle(graph):
    assert a_circle(graph) is None


def test_a_circle_is_caught(graph):
    graph.add_import(importer="qitos.core.errors", imported="qitos.core.limits")
    assert "qitos.core.errors" in a_circle(graph)
