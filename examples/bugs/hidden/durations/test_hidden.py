import unittest

from durations import seconds


class Hidden(unittest.TestCase):
    def test_parts_add_up(self):
        assert seconds("2h5m10s") == 7510

    def test_milliseconds(self):
        assert seconds("1s250ms") == 1.25
