import unittest

from rooms import busy_hours


class Rooms(unittest.TestCase):
    def test_a_booking_within_another_changes_nothing(self):
        assert busy_hours([(9, 17), (10, 11)]) == 8
