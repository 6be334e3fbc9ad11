"""Which model serves which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qitos.core.errors import UsageError
from qitos.core.model import LLM, Model, as_model

Roles = Mapping[str, LLM | Sequence[LLM]]

NO_MODEL = (
    "No model is configured. Pass --model and, unless it is OpenAI's, --base-url "
    "(or set QITOS_MODEL and OPENAI_BASE_URL). In Python, give the agent an llm."
)


@dataclass(frozen=True, eq=False)
class Router:
    default: Model | None = None
    roles: Mapping[str, Sequence[Model]] = field(default_factory=dict)

    def overlaid(self, llm: LLM | None, roles: Roles | None = None) -> "Router":
        if (llm is None or llm is self.default) and not roles:
            return self
        added = {
            role: [as_model(one) for one in (llms if isinstance(llms, Sequence) else [llms])]
            for role, llms in (roles or {}).items()
        }
        return Router(self.default if llm is None else as_model(llm), {**self.roles, **added})

    def serving(self, role: str) -> Sequence[Model]:
        """`moa.propose` is served by its own models, else by those of `moa`, else the default."""
        while role:
            if self.roles.get(role):
                return self.roles[role]
            role = role.rpartition(".")[0]
        if self.default is None:
            raise UsageError(NO_MODEL)
        return [self.default]

    def pick(self, role: str, index: int = 0) -> Model:
        models = self.serving(role)
        return models[index % len(models)]

    def all(self) -> list[Model]:
        found = [self.default, *(model for models in self.roles.values() for model in models)]
        return [model for model in dict.fromkeys(found) if model is not None]

    def require_prices(self) -> None:
        for model in self.all():
            if not model.has_price:
                name = model.spec.model if model.spec else "the llm"
                raise UsageError(
                    f"A cost budget needs a price for {name}, and none is known. Give the model "
                    "`price: {input: ..., output: ...}`, per million tokens."
                )
