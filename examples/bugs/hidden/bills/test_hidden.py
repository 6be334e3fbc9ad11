import unittest

from bills.money import split
from bills.statement import owed


class Hidden(unittest.TestCase):
    def test_the_rest_is_spread(self):
        assert split(101, 3) == [34, 34, 33]
        assert split(2, 4) == [1, 1, 0, 0]

    def test_bills_add_up(self):
        assert owed([(3, ["a", "b"]), (4, ["b"])]) == {"a": 2, "b": 5}
