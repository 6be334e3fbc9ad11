"""One step of a run: select, expand, evaluate, simulate, backpropagate and reflect."""

from collections.abc import Sequence
from dataclasses import dataclass

from qitos.engine import events
from qitos.engine.runtime import runtime
from qitos.kit.judging import Verifier, verify_all
from qitos.recipes.lats.jobs import Brief, evaluate, expand, files_of, reflect, roll_out, values_of
from qitos.recipes.lats.prompting import PROMPTS, path_text
from qitos.recipes.lats.state import LATSState
from qitos.recipes.lats.tree import Node, Tree, best_answered, most_valued, rate


@dataclass
class _Simulation:
    at: Node
    options: list[Node]
    """The steps just sampled from `at`. Empty once the simulation has ended there."""

    @property
    def reward(self) -> float:
        return 0.0 if self.at["answer"] is None else self.at["score"] or 0.0


class Search:
    """The tree's only writer. It applies results in submission order, so replays agree."""

    def __init__(self, state: LATSState, brief: Brief, verifier: Verifier | None) -> None:
        self.state, self.brief, self.verifier = state, brief, verifier
        self.tree = Tree(state.tree)
        self.winner: Node | None = None
        self._reported = len(state.tree)
        self._ends: set[int] = set()
        """The steps that ended their branch, by an answer or at the depth then allowed."""

    def simulate(self, at_once: int) -> float:
        """Run up to `at_once` simulations, and return their highest reward."""
        state, tree = self.state, self.tree
        count = min(at_once, state.max_simulations - state.simulations_done)
        # When every branch has ended, the reflections may yet lead to new steps from the root.
        leaves = tree.select(state.exploration_weight, count) or [tree.nodes[0]]
        size = len(tree.nodes)
        levels = expand(self.brief, [tree.path(leaf) for leaf in leaves], is_first=size == 1)
        simulations = [_Simulation(leaf, []) for leaf in leaves]
        for simulation, level in zip(simulations, levels, strict=True):
            self._attach(simulation, [level])
        going = simulations
        while going := self._advance(going):
            self._roll_out(going)
        state.exhausted = len(tree.nodes) == size and leaves[0] is tree.nodes[0]
        for simulation in simulations:
            self._conclude(simulation)
        return max(simulation.reward for simulation in simulations)

    def reflect(self) -> None:
        state = self.state
        if failures := state.failed_paths[len(state.reflections) :]:
            pictures = self.brief["pictures"]
            results = runtime().fan_out([reflect(state.task, one, pictures) for one in failures])
            state.reflections += [text or "" for text in values_of(results)]

    def _attach(self, simulation: _Simulation, levels: Sequence[list[Node]]) -> None:
        """Each level hangs under the most valued step of the one before, as in the rollout."""
        for level in levels:
            simulation.options = [self.tree.attach(simulation.at, step) for step in level]
            attached = zip(simulation.options, level, strict=True)
            self._ends |= {node["id"] for node, step in attached if step["closed"]}
            if level is not levels[-1]:
                simulation.at = simulation.options[level.index(most_valued(level))]
        if not simulation.options:
            self.tree.close(simulation.at)

    def _advance(self, simulations: list[_Simulation]) -> list[_Simulation]:
        """Rate each simulation's options and take the best. Returns those that go on."""
        unrated = [node for one in simulations for node in one.options if node["score"] is None]
        # Answers come first, since a success makes rating the other steps a waste.
        self._reward([node for node in unrated if node["answer"] is not None])
        if not self.winner:
            steps = [node for node in unrated if not self._is_terminal(node)]
            evaluate(self.brief, [self.tree.path(node) for node in steps])
        going = []
        for simulation in (one for one in simulations if one.options):
            won = self.winner if self.winner in simulation.options else None
            simulation.at = won or most_valued(simulation.options)
            if not self.winner and not self._is_terminal(simulation.at):
                going.append(simulation)
        return going

    def _is_terminal(self, node: Node) -> bool:
        return node["id"] in self._ends

    def _reward(self, answered: list[Node]) -> None:
        if self.verifier is None:
            evaluate(self.brief, [self.tree.path(node) for node in answered])
        elif answered:
            candidates = [(node["answer"], files_of(node)) for node in answered]
            checks = verify_all(self.verifier, self.state.task, candidates)
            for node, check in zip(answered, checks, strict=True):
                rate(node, check.score, check.feedback, self.brief["value_weight"])
        enough = self.state.success_threshold
        self.winner = best_answered(
            [node for node in answered if node["score"] is not None and node["score"] >= enough]
        )

    def _roll_out(self, simulations: list[_Simulation]) -> None:
        brief = self.brief
        jobs = [
            roll_out(brief, self.tree.path(one.at)).using(lane=brief["lane"]) for one in simulations
        ]
        results = values_of(runtime().fan_out(jobs))
        for simulation, result in zip(simulations, results, strict=True):
            self._attach(simulation, result["levels"] if result else [[]])

    def _conclude(self, simulation: _Simulation) -> None:
        state, end = self.state, simulation.at
        path = self.tree.path(end)
        state.simulations_done += 1
        cut_short = self.winner and simulation.options and not self._is_terminal(end)
        if not cut_short:  # A branch stopped by another's success gets no penalty.
            self.tree.backpropagate(end, simulation.reward)
        if not self.winner:
            feedback = PROMPTS.render("no_answer") if end["answer"] is None else end["feedback"]
            failure = PROMPTS.render("failed_path", path=path_text(path[1:]), feedback=feedback)
            if failure not in state.failed_paths and not state.exhausted:
                state.failed_paths.append(failure)
        changed = [node for node in path if node["id"] < self._reported]
        changed += state.tree[self._reported :]
        simulated = events.Simulated(
            number=state.simulations_done,
            path=[node["id"] for node in path],
            reward=None if cut_short else simulation.reward,
            answer=end["answer"],
            changed=[
                {key: part for key, part in one.items() if key != "messages"} for one in changed
            ],
        )
        runtime().note(simulated)
        self._reported = len(state.tree)
