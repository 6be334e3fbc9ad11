"""The search tree as plain data, and its arithmetic. Nothing here calls a model."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import NotRequired, TypedDict

from qitos.core.messages import Message


class Node(TypedDict):
    id: int
    """Its index in the tree. The root is 0."""
    parent: int | None
    depth: int
    thought: str
    action: str | None
    observation: str | None
    answer: str | None
    key: str
    """A hash of the normalised action, by which duplicates are found."""
    files: str
    """The digest of the workspace after this step."""
    consistency: float
    score: float | None
    """The model's estimate; for an answer, its reward. None until it is given."""
    feedback: str
    visits: int
    value: float
    closed: bool
    """Nothing is left to try at or below it."""
    messages: NotRequired[list[Message]]
    """The model's turn with its reasoning, and the results with their pictures. The root has
    none, nor has a step that a release before 0.3 sampled."""


def new_node(files: str) -> Node:
    """A root, or a step that is not yet in a tree."""
    return Node(
        id=0,
        parent=None,
        depth=0,
        thought="",
        action=None,
        observation=None,
        answer=None,
        key="",
        files=files,
        consistency=0.0,
        score=None,
        feedback="",
        visits=1,
        value=0.0,
        closed=False,
    )


def merged(samples: Sequence[Node]) -> list[Node]:
    """One node per distinct action, in an order that ignores which sample got which reply."""
    counts = Counter(sample["key"] for sample in samples)
    distinct: dict[str, Node] = {}
    for sample in sorted(samples, key=lambda one: (-counts[one["key"]], _spelling(one))):
        sample["consistency"] = counts[sample["key"]] / len(samples)
        distinct.setdefault(sample["key"], sample)
    return list(distinct.values())


def _spelling(node: Node) -> str:
    said = [node["action"], node["answer"], node["thought"], node["observation"]]
    return json.dumps([*said, node.get("messages")])


def rate(node: Node, score: float | None, feedback: str, value_weight: float) -> None:
    node["score"], node["feedback"] = score, feedback
    node["value"] = value_weight * (score or 0) + (1 - value_weight) * node["consistency"]


def most_valued(nodes: Sequence[Node]) -> Node:
    return max(nodes, key=lambda node: node["value"])


def best_answered(nodes: Sequence[Node]) -> Node | None:
    """By reward, then by consistency. An answer not yet scored beats one known to be worthless."""
    return max(
        (node for node in nodes if node["answer"] is not None),
        key=lambda node: (node["score"] or 0, node["score"] is None, node["consistency"]),
        default=None,
    )


class Tree:
    """Operations on a state's list of nodes."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self._children: dict[int | None, list[Node]] = {}
        for node in nodes:
            self._children.setdefault(node["parent"], []).append(node)

    def children(self, node: Node) -> list[Node]:
        return self._children.get(node["id"], [])

    def path(self, node: Node) -> list[Node]:
        """From the root to `node`."""
        path = [node]
        while (parent := path[-1]["parent"]) is not None:
            path.append(self.nodes[parent])
        return path[::-1]

    def attach(self, parent: Node, step: Node) -> Node:
        """Add `step` under `parent`, or return the child that already stands for it."""
        for child in self.children(parent):
            if all(child[name] == step[name] for name in ("key", "observation", "files")):
                return child
        step["id"], step["parent"] = len(self.nodes), parent["id"]
        self.nodes.append(step)
        self._children.setdefault(parent["id"], []).append(step)
        self._update_closed(parent)
        return step

    def close(self, leaf: Node) -> None:
        leaf["closed"] = True
        self._update_closed(leaf)

    def _update_closed(self, node: Node) -> None:
        for above in reversed(self.path(node)):
            if children := self.children(above):
                above["closed"] = all(child["closed"] for child in children)

    def backpropagate(self, end: Node, reward: float) -> None:
        for node in self.path(end):
            node["visits"] += 1
            node["value"] += (reward - node["value"]) / node["visits"]

    def select(self, exploration_weight: float, count: int = 1) -> list[Node]:
        """Up to `count` different open leaves, by UCT.

        Each counts as lost while the next is chosen, which spreads them over the tree. That
        happens on a copy, so no virtual loss is ever left to undo.
        """
        trial = Tree([node.copy() for node in self.nodes])
        leaves: list[Node] = []
        while len(leaves) < count and not trial.nodes[0]["closed"]:
            leaf = trial._descend(exploration_weight)
            trial.backpropagate(leaf, 0.0)
            trial.close(leaf)
            leaves.append(self.nodes[leaf["id"]])
        return leaves

    def _descend(self, weight: float) -> Node:
        node = self.nodes[0]
        while options := [child for child in self.children(node) if not child["closed"]]:
            tried = math.log(node["visits"])
            bounds = [one["value"] + weight * math.sqrt(tried / one["visits"]) for one in options]
            node = options[bounds.index(max(bounds))]
        return node
