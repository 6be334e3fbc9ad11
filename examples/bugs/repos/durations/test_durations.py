import unittest

from durations import seconds


class Durations(unittest.TestCase):
    def test_parts_add_up(self):
        assert seconds("1h30m") == 5400
