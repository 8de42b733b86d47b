"""Deduplication of URLs, lines and spans of sentences, each as a contest between pages."""

import datetime
import hashlib
import math
from collections.abc import Container
from functools import partial

from tlx.core.errors import UserError
from tlx.corpora.pages import Contest, Page
from tlx.corpora.sentences import split_sentences
from tlx.corpora.urls import plain_url


def of_urls() -> Contest:
  """The newest page of each URL stays."""
  return Contest("duplicate_url", _url_keys, _age, _if_newest)


def of_lines() -> Contest:
  """One copy of each line stays, whatever its case. The released C4 was made so."""
  return Contest("duplicate_line", _line_keys, _lot, _won_lines)


def of_spans(length: int) -> Contest:
  """One copy of each run of `length` sentences stays, as the paper describes."""
  keys, lines = partial(_span_keys, length=length), partial(_won_spans, length=length)
  return Contest("duplicate_span", keys, _lot, lines)


def _key(text: str) -> bytes:
  return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _has_url(page: Page) -> bool:
  return "." in page.url.strip(".")  # unlike NA, null, - and other marks of a missing value


def _url_keys(page: Page) -> list[bytes]:
  return [_key(plain_url(page.url))] if _has_url(page) else []


def _age(page: Page) -> float:
  if not (_has_url(page) and page.timestamp):
    return math.inf
  try:
    seconds = float(page.timestamp)
  except ValueError:
    try:
      time = datetime.datetime.fromisoformat(page.timestamp)
    except ValueError:
      raise UserError(
        f"The page {page.url} has the timestamp {page.timestamp!r:.40}. Write it like "
        "2019-04-18T12:00:00Z or as a number, or give --skip duplicate_url."
      ) from None
    seconds = time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
  return -seconds if math.isfinite(seconds) else math.inf


def _if_newest(page: Page, won: Container[int]) -> list[str]:
  return page.lines if 0 in won or not _has_url(page) else []


def _lot(page: Page) -> float:
  """C4's own draw, which favours no site and does not depend on the order of the files."""
  digest = hashlib.md5(page.url.encode(), usedforsecurity=False).digest()
  return float(int.from_bytes(digest[:8]))


def _line_keys(page: Page) -> list[bytes]:
  return [_key(line.rstrip().lower()) for line in page.lines]


def _won_lines(page: Page, won: Container[int]) -> list[str]:
  return [line for place, line in enumerate(page.lines) if place in won]


def _span_keys(page: Page, length: int) -> list[bytes]:
  sentences = [each.rstrip().lower() for line in page.lines for each in split_sentences(line)]
  starts = range(len(sentences) - length + 1)
  return [_key("\n".join(sentences[start : start + length])) for start in starts]


def _won_spans(page: Page, won: Container[int], length: int) -> list[str]:
  by_line = [split_sentences(line) for line in page.lines]
  starts = range(sum(map(len, by_line)) - length + 1)
  lost = {start + step for start in starts if start not in won for step in range(length)}
  lines, first = [], 0
  for line, sentences in zip(page.lines, by_line, strict=True):
    kept = [each for place, each in enumerate(sentences, first) if place not in lost]
    if kept:
      lines.append(line if kept == sentences else " ".join(kept))
    first += len(sentences)
  return lines
