"""The errors that callers can catch. Each message names a cause and a remedy."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ReticentError(Exception):
    """Base of every error that Reticent raises on purpose."""


class PolicyError(ReticentError):
    """The policy is invalid, or its ledger cannot be used."""


class QueryError(ReticentError, ValueError):
    """The request is invalid: its SQL, or one of its arguments."""


class DataError(ReticentError, ValueError):
    """The data cannot be read."""


class BudgetExceeded(ReticentError):
    """Too little budget is left. Nothing was charged."""


class ServiceError(ReticentError):
    """The service cannot be reached, does not know the token, or cannot answer now."""


def summary(clauses: Sequence[str]) -> str:
    """The first few clauses of a message, and how many more there are."""
    more = [f"and {len(clauses) - 4} more"] if clauses[5:] else clauses[4:]
    return "; ".join([*clauses[:4], *more])


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from an unknown name to the nearest known one, or lists them."""
    by_lower_case = {option.lower(): option for option in known}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    options = [repr(option) for option in by_lower_case.values()]
    if not options:
        return "There are none."
    return f"Choose from {', '.join(options[:12])}{', ...' if options[12:] else ''}."
