"""Replies for scripting Magentic-One."""


def ledger(*assignments, satisfied=False, progress=True, loop=False, facts=()):
    """Each assignment is a specialist's name and its instruction."""
    return {
        "reasoning": "because",
        "is_request_satisfied": satisfied,
        "is_in_loop": loop,
        "is_progress_being_made": progress,
        "new_facts": list(facts),
        "assignments": [{"specialist": name, "instruction": text} for name, text in assignments],
    }


DONE = ledger(satisfied=True)


def script(progress, **specialists):
    return {
        "magentic.facts": {"facts": ["Given: a task"]},
        "magentic.plan": {"steps": ["do it"]},
        "magentic.progress": progress,
        "magentic.final": "the answer",
    } | {f"specialist.{name}": replies for name, replies in specialists.items()}


def one_round(*assignments, **specialists):
    """One round of assignments, then done. Each reply depends on its request alone."""

    def progress(request):
        return DONE if f"To {assignments[0][0]}:" in request.text else ledger(*assignments)

    return script(progress, **specialists)


def two_rounds():
    """The coder makes 0.txt in one round, and 1.txt in the next."""

    def progress(request):
        rounds = request.text.count("To coder:")
        return DONE if rounds == 2 else ledger(("coder", f"write {rounds}"))

    def coder(request):
        name = request.text.rpartition("write ")[2][0]
        return "done" if len(request.messages) > 2 else f"```sh\ntouch {name}.txt\n```"

    return script(progress, coder=coder)
