"""A product's own code: a typed answer, and a tool and a job that read the context."""

from pydantic import BaseModel, field_validator

from qitos import AgentModule, Decision, ToolRegistry, job, runtime, tool


class Invoice(BaseModel):
    customer: str
    total: int

    @field_validator("total")
    @classmethod
    def _is_even(cls, total):
        if total % 2:
            raise ValueError("must be even")
        return total


@job
def tenant_on_a_worker():
    return runtime().context["tenant"]


@tool
def balance() -> int:
    """The customer's balance."""
    runtime().context.clear()  # It is a copy.
    here, there = runtime().context["tenant"], runtime().run(tenant_on_a_worker())
    return {("tenant-a", "tenant-a"): 110, ("tenant-b", "tenant-b"): 220}[here, there]


class Teller(AgentModule):
    def __init__(self, llm=None):
        super().__init__(ToolRegistry([balance]), llm)


class Scribe(AgentModule):
    """Writes a file for each run, and answers with the files that it found."""

    def decide(self, state, observation):
        files = runtime().files
        found = {path: files.read(path).decode(errors="replace")[:20] for path in files.paths()}
        runtime().files = files.with_files({f"{len(found)}.txt": runtime().session.run_id.encode()})
        return Decision.final(found)
