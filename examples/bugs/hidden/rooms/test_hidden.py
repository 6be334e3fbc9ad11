import unittest

from rooms import busy_hours, merged


class Hidden(unittest.TestCase):
    def test_one_within_another(self):
        assert busy_hours([(9, 17), (10, 11), (12, 13)]) == 8

    def test_any_order(self):
        assert merged([(14, 15), (9, 10), (10, 12)]) == [(9, 12), (14, 15)]
