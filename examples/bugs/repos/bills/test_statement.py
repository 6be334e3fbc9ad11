import unittest

from bills.statement import owed


class Statement(unittest.TestCase):
    def test_no_cent_is_lost(self):
        assert sum(owed([(100, ["a", "b", "c"])]).values()) == 100
