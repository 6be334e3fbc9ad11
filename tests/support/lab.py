"""Evaluations through `qitos.evaluate`, on a set of sums."""

import json
import re

import qitos
from qitos.core.model import Reply
from qitos.core.usage import Usage

PRICE = {"model.price": {"input": 1e6, "output": 0}}


def sums(count):
    return [{"id": f"t{n}", "input": f"Double {n}.", "target": 2 * n} for n in range(count)]


def doubling(request):
    number = int(re.search(r"Double (\d+)", request.text)[1])
    return f"It is {2 * number}."


def one_token(request):
    return Reply(doubling(request), Usage(1, 1, 0))


class Lab:
    """Evaluates into one folder, against an endpoint whose script a test can change."""

    def __init__(self, folder, cluster, endpoint):
        self.out, self.cluster, self.endpoint = folder / "out", cluster, endpoint
        self.reply = doubling

    def __call__(self, dataset=None, methods="direct", scorer="number", **options):
        given = {"model": "scripted", "base_url": self.endpoint.url, "cluster": self.cluster}
        given |= {"out": self.out} | options
        return qitos.evaluate(dataset or sums(3), methods, scorer, **given)["methods"]

    def rows(self):
        lines = (self.out / "results.jsonl").read_text().splitlines()
        return sorted(map(json.loads, lines), key=lambda row: (row["method"], str(row["id"])))

    @property
    def calls(self):
        return len(self.endpoint.log)
