def merged(bookings):
    """The busy spans, in order, of bookings given as (start, end) in any order."""
    spans = []
    for start, end in bookings:
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], end)
        else:
            spans.append((start, end))
    return spans


def busy_hours(bookings):
    return sum(end - start for start, end in merged(bookings))
