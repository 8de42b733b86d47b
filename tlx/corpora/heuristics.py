"""C4's tests of a page's text (Raffel et al. 2020, section 2.2). Each gives the lines that stay.

Where the paper and the released code differ, these follow the code, which made the public corpus.
"""

import re
from collections.abc import Sequence

from tlx.corpora.pages import Page
from tlx.corpora.sentences import split_sentences

_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_POLICIES = (
  *("terms of use", "privacy policy", "cookie policy"),
  *("use cookies", "uses cookies", "use of cookies"),
)


def long_page(page: Page, most: int) -> list[str]:
  return page.lines if len(page.text) <= most else []


def long_word(page: Page, most: int) -> list[str]:
  return [line for line in page.lines if len(line) <= most or not _has_long_word(line, most)]


def _has_long_word(line: str, most: int) -> bool:
  # Such a word would fill one of these stretches, so most long lines need no splitting.
  half = (most + 1) // 2
  if all(" " in line[start : start + half] for start in range(0, len(line) - half + 1, half)):
    return False
  return max(map(len, line.split())) > most


def citation(page: Page) -> list[str]:
  if not _CITATION.search(page.text):
    return page.lines
  # The space before a last marker stays, so that line then lacks an end mark, as it does in C4.
  lines = [_CITATION.sub("", line).lstrip() if "[" in line else line for line in page.lines]
  return list(filter(None, lines))


def end_mark(page: Page) -> list[str]:
  return [line for line in page.lines if line[-1] in '.?!"' and not line.endswith("...")]


def few_words(page: Page, least: int) -> list[str]:
  return [line for line in page.lines if len(line.split(None, least - 1)) == least]


def lorem_ipsum(page: Page) -> list[str]:
  return [] if "lorem ipsum" in page.text.lower() else page.lines


def javascript(page: Page) -> list[str]:
  return _without(page, ["javascript"])


def curly_bracket(page: Page) -> list[str]:
  return [] if "{" in page.text else page.lines


def policy(page: Page) -> list[str]:
  return _without(page, _POLICIES)


def few_sentences(page: Page, least: int) -> list[str]:
  # A line holds at least one, so most pages need no splitting.
  is_enough = len(page.lines) >= least or sum(map(len, map(split_sentences, page.lines))) >= least
  return page.lines if is_enough else []


def _without(page: Page, phrases: Sequence[str]) -> list[str]:
  lines, whole = page.lines, page.text.lower()
  for phrase in phrases:
    if phrase in whole:
      lines = [line for line in lines if phrase not in line.lower()]
  return lines
