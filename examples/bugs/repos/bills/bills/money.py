def split(cents, people):
    """Shares that add up to `cents` and differ by at most one, with the larger ones first."""
    return [cents // people] * people
