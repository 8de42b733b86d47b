"""The errors that commands report as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
  """A mistake that the user can mend. The message names the cause and the fix."""


class RunError(RuntimeError):
  """A run that began well and cannot go on, such as one whose loss is no longer finite."""


def suggest(name: str, known: Iterable[str]) -> str:
  """A sentence that offers the nearest known name, or else lists them."""
  known = sorted(known)
  if close := difflib.get_close_matches(name, known, n=1):
    return f"Did you mean {close[0]!r}?"
  return f"Choose from: {listing(known, 30)}." if known else ""


def listing(items: Iterable[object], limit: int = 5) -> str:
  """The first few items, and how many more there are."""
  items = list(items)
  more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
  return ", ".join(map(str, items[:limit])) + more


def require_at_least(minimum: int, **counts: int | None) -> None:
  """Refuses any named setting that is given and is not a whole number from `minimum` up."""
  for name, count in counts.items():
    if count is not None and (not isinstance(count, int) or count < minimum):
      raise UserError(f"{name} must be a whole number of at least {minimum}, not {count!r}.")
