"""Two flags that ride in the high bits of an input's ids, through stores, packing and episodes."""

from typing import Any

SECOND = 1 << 29
"""On the tokens of a pair's second text, where the tokenizer gives those another type."""

MARK = 1 << 30
"""On each token that is asked about: a masked one, a word's first, or a possible answer."""

NO_TARGET = -1


def ids(tokens: Any) -> Any:
  return tokens & (SECOND - 1)


def is_second(tokens: Any) -> Any:
  return tokens & SECOND != 0


def is_marked(tokens: Any) -> Any:
  return tokens & MARK != 0
