import tomllib
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "qitos": "qitos",
    "workers/qitos_workers": "qitos_workers",
    "orchestrator/qitos_orchestrator": "qitos_orchestrator",
    "templates": "qitos_templates",
}


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(tmp_path):
    [built] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(built) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    sources = {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, package in PACKAGES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and path.name != ".DS_Store"
    }
    assert shipped == sources
    assert {"qitos/recipes/magentic_one/prompts.yaml", "qitos/cluster/lua/runs.lua"} <= shipped


def test_the_extra_all_holds_every_other_without_naming_qitos():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    everything = extras.pop("all")
    assert set(everything) == {one for extra in extras.values() for one in extra}
    assert not [one for one in everything if one.startswith("qitos")]
