from bills.money import split


def owed(bills):
    """What each person owes, from pairs of cents and the names that share them."""
    totals = {}
    for cents, names in bills:
        for name, share in zip(names, split(cents, len(names)), strict=True):
            totals[name] = totals.get(name, 0) + share
    return totals
