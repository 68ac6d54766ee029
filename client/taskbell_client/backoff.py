"""The pause between two tries."""


def backoff(first: float, doublings: int, longest: float) -> float:
    """Return a pause that starts at `first`, and doubles after each failure until it reaches `longest`."""
    return min(first * (1 << min(doublings, 64)), longest)
