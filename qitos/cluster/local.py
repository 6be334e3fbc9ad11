"""What one process brings to a cluster: its code, its keys and its rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qitos.cluster.keyring import Keyring
from qitos.cluster.store import Store
from qitos.core.errors import JobRefused, UsageError
from qitos.core.host import HostSettings
from qitos.core.model import Model, ModelSpec
from qitos.engine.catalog import Catalog, is_model
from qitos.engine.routing import Router
from qitos.models import OpenAICompatibleModel


@dataclass(frozen=True, eq=False)
class LocalSetup:
    catalog: Catalog
    keyring: Keyring = field(default_factory=Keyring)
    host: HostSettings = field(default_factory=HostSettings)
    models: Router = field(default_factory=Router)
    """For runs that name no model of their own."""
    store: Store | None = None

    def own_code(self, spec: ModelSpec) -> Model | type[Model] | None:
        """The `Model` or subclass of an app that `spec` names, if it names one."""
        name = spec.code or spec.model
        if spec.code is None and name not in self.catalog:
            self._refuse_misspelled(name)
            return None
        if not is_model(code := self.catalog[name]):
            raise JobRefused(f"{name!r} is no qitos Model, nor a subclass of it.")
        return code

    def _refuse_misspelled(self, name: str) -> None:
        """Or the prompt that was meant for an app's model would go to an endpoint."""
        module, colon, _ = name.partition(":")
        near = [one for one in self.catalog.names() if colon and one.startswith(module + colon)]
        if models := [one for one in near if is_model(self.catalog[one])]:
            raise UsageError(f"There is no model {name!r}. That app has: {', '.join(models)}.")

    def model(self, spec: ModelSpec) -> Model:
        code = self.own_code(spec)
        if code is None or isinstance(code, Model):
            return code or self.keyring.model(spec)
        if issubclass(code, OpenAICompatibleModel):
            if spec.code in (None, spec.model):
                raise UsageError(
                    f"{spec.model} needs a model to call. Give that as --model, and add "
                    f"--set model.code={spec.model}."
                )
            plain = self.keyring.model(spec)
            assert isinstance(plain, OpenAICompatibleModel)
            return code.from_spec(plain.spec, plain.credentials)
        try:
            return code()
        except TypeError as error:
            raise UsageError(
                f"Cannot make a {code.__name__}: {error}. Name a variable that holds one instead."
            ) from None

    def router(self, model: ModelSpec | None, roles: Mapping[str, Sequence[ModelSpec]]) -> Router:
        served = {role: [self.model(spec) for spec in specs] for role, specs in roles.items()}
        return Router(self.model(model) if model else None, served)
