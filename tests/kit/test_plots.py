"""Pictures that code draws come back with its output."""

import pytest

from qitos import AgentModule, ToolRegistry
from qitos.core.messages import images_in
from qitos.core.text import as_text
from qitos.engine.journal import MemoryJournal
from qitos.kit.specialists import Coder
from qitos.kit.tools import run_python, run_shell
from qitos.testing import ScriptedModel, inline_runtime


def drawing(count, color="red"):
    return (
        f"import PIL.Image\nfor n in range({count}):\n"
        f"    PIL.Image.new('RGB', (9, 9), {color!r}).save(f'{{n:03}}.PNG')\nprint('drawn')"
    )


def test_only_new_and_changed_pictures_come_back():
    with inline_runtime(files={".gitignore": "*.PNG"}) as root:
        text = run_python(drawing(1))
        (image,) = text.images
        assert text.split() == ["drawn", "[image:", "000.PNG]"]
        assert (image.name, image.digest) == ("000.PNG", root.files.digest_of("000.PNG"))
        assert run_shell("echo hi | tee a.txt") == "hi\n"
        assert [one.name for one in images_in(run_python(drawing(1, "blue")))] == ["000.PNG"]
        assert run_shell("rm 000.PNG") == ""
        assert "1 picture not shown: a.png" in run_shell("echo junk > a.png")


@pytest.mark.parametrize(("count", "shown", "named"), [(6, 4, "004.PNG"), (300, 0, "000.PNG")])
def test_many_pictures_do_not_flood_the_prompt(count, shown, named):
    with inline_runtime():
        result = run_python(drawing(count))
    assert len([*images_in(result)]) == shown
    assert f"{count - shown} pictures not shown: {named}" in as_text(result)
    assert len(as_text(result)) < 300


def test_a_figure_that_was_not_saved_is_not_lost_silently():
    with inline_runtime():
        assert "Save the figure" in run_python("if False: plt.show()")
        assert run_python("# plt.show()") == ""


def test_the_coders_block_gives_its_plot_and_the_report_its_label():
    model = ScriptedModel({"agent": [f"```python\n{drawing(1)}\n```", "Done."]})
    result = Coder(model).run("Draw.", return_state=True)
    assert [one.name for one in images_in(result.records[0].results)] == ["000.PNG"]
    assert result.answer.endswith("drawn\n[image: 000.PNG]")


def test_a_result_with_a_plot_is_still_text_to_an_agents_hooks_and_replays_whole():
    class Reading(AgentModule):
        def reduce(self, state, observation, decision):
            return {"lines": [one.splitlines()[0] for one in observation["action_results"]]}

        def should_stop(self, state):
            return True

    journal = MemoryJournal()
    for replies in [f"Action: run_python({drawing(1)!r})"], []:
        agent = Reading(ToolRegistry([run_python]), ScriptedModel({"agent": replies}))
        with inline_runtime(journal=journal):
            result = agent.run("Draw.", return_state=True)
        assert result.state["lines"] == ["drawn"]
        assert [one.name for one in images_in(result.records[0].results)] == ["000.PNG"]
