"""How far the bounds of a person's own count or sum reach."""

from reticent._policy import Policy


def room_for_rows(policy: Policy) -> int:
    """How many rows of one person they allow for."""
    return max(4096, 16 * (policy.limits.max_rows or 0))
