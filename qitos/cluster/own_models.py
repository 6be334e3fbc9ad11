"""How a model is named to other processes, if its class has code that a spec cannot carry."""

from qitos.core.errors import JobRefused, UsageError
from qitos.core.model import CallControl, Model, ModelRequest, ModelSpec, Reply
from qitos.engine.catalog import reference, variable_of
from qitos.models import OpenAICompatibleModel

_CALLED = ("complete", "__call__")


def own_code(model: Model) -> Model | type[Model] | None:
    """What other processes must have from `--app`: the object, its class, or nothing."""
    used = (getattr(getattr(model, name), "__func__", None) for name in _CALLED)
    if list(used) == [getattr(OpenAICompatibleModel, name) for name in _CALLED]:
        return None
    if variable_of(model, in_script=False):
        return model
    # Other attributes might hold a key, so they cannot travel.
    carried = {"spec", "credentials"} if isinstance(model, OpenAICompatibleModel) else set()
    if vars(model).keys() <= carried:
        return type(model)
    if variable_of(model):
        return model
    if type(model).__module__.startswith("qitos."):
        raise UsageError(
            "Workers cannot reach a model that is a Python object of this process. Use "
            "qitos.models.OpenAICompatibleModel, or a Model at the top level of a module that "
            "they load with --app, or run inline or on qitos.testing.FakeCluster."
        )
    raise UsageError(
        f"Workers cannot make this {type(model).__name__}, since it has attributes of its own. "
        "Put it in a variable at the top level of a module, and give them that with --app."
    )


def portable_spec(model: Model) -> ModelSpec:
    code = own_code(model)
    if code is None:
        assert model.spec is not None
        return model.spec
    name = reference(code)
    spec = model.spec if code is not model else None
    return spec.model_copy(update={"code": name}) if spec else ModelSpec(model=name, code=name)


class Missing(Model):
    """A job names all its run's models, so one that a worker lacks matters only if it is called."""

    def __init__(self, code: str) -> None:
        self._code = code

    def complete(self, request: ModelRequest, control: CallControl) -> Reply:
        module = self._code.partition(":")[0]
        raise JobRefused(f"The model {self._code!r} is not here. Start it with --app {module}.")
