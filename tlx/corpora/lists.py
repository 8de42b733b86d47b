"""The rules that take a user's list: of domains, of URLs or of bad words.

A list travels to workers as its path, and each reads it once.
"""

import functools
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tlx.core.errors import UserError
from tlx.core.fingerprints import describe_files
from tlx.core.types import Place
from tlx.corpora.pages import Page
from tlx.corpora.urls import host_of, plain_url
from tlx.data import tables
from tlx.data.files import existing_file, kind_of, read_lines

_WORD = re.compile(r"\w+")


class ListFile(NamedTuple):
  path: Path
  version: str  # so that a changed file is read again

  @classmethod
  def at(cls, place: Place, may_be_json: bool = False) -> "ListFile":
    path = existing_file(place)
    if kind_of(path) in tables.KINDS - ({".json"} if may_be_json else set()):
      raise UserError(
        f"{path} is a table, whose header and quotes would pass for entries. Give a .txt file with "
        "one entry on each line."
      )
    next(_entries(path))
    return cls(path, *describe_files([path]))


def _entries(path: Path) -> Iterator[str]:
  entry = None
  for entry in filter(None, map(str.strip, read_lines(path))):
    yield entry
  if entry is None:
    raise UserError(f"{path} lists nothing. Write one entry on each line.")


def domains(page: Page, file: ListFile) -> list[str]:
  exact, with_subdomains = _domains(file)
  host = host_of(page.url)
  labels = host.split(".")
  parents = (".".join(labels[start:]) for start in range(len(labels)))
  return page.lines if host in exact or not with_subdomains.isdisjoint(parents) else []


@functools.lru_cache(maxsize=1)
def _domains(file: ListFile) -> tuple[set[str], set[str]]:
  if kind_of(file.path) != ".json":
    return set(), {host_of(entry.lstrip("*.")) for entry in _entries(file.path)} - {""}
  try:  # RealNews's own list
    table = json.loads("".join(read_lines(file.path)))
    named = {domain: parts for domain, parts in table.items() if parts is not True}
    hosts = (f"{part}.{domain}" for domain, parts in named.items() for part in parts)
    return {host_of(host.lstrip(".")) for host in hosts}, set(map(host_of, table.keys() - named))
  except (ValueError, AttributeError, TypeError) as error:
    raise UserError(
      f"Cannot read {file.path}: {error}. Map each domain to true or to a list of its subdomains, "
      "or give a .txt file with one domain on each line."
    ) from error


def urls(page: Page, file: ListFile) -> list[str]:
  listed, own = _url_hashes(file), np.uint64(_url_hash(page.url))
  return page.lines if listed.take(listed.searchsorted(own), mode="clip") == own else []


@functools.lru_cache(maxsize=1)
def _url_hashes(file: ListFile) -> np.ndarray:
  """Eight bytes each, since WebText-like lists hold tens of millions."""
  hashes = np.fromiter(map(_url_hash, _entries(file.path)), np.uint64)
  hashes.sort()
  return hashes


def _url_hash(url: str) -> int:
  return int.from_bytes(hashlib.blake2b(plain_url(url).encode(), digest_size=8).digest())


def bad_words(page: Page, file: ListFile, whole_words: bool) -> list[str]:
  text, phrases = page.text.lower(), _phrases_by_first_word(file)
  if not whole_words:
    return [] if any(each in text for group in phrases.values() for each in group) else page.lines
  # Only the few phrases whose first word is on the page are searched for.
  words = {"", *_WORD.findall(" ".join(set(text.split())))}
  for word in words & phrases.keys():
    for phrase in phrases[word]:
      if phrase in text and re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text):
        return []
  return page.lines


@functools.lru_cache(maxsize=1)
def _phrases_by_first_word(file: ListFile) -> dict[str, list[str]]:
  phrases: dict[str, list[str]] = {}
  for phrase in map(str.lower, _entries(file.path)):
    first = _WORD.search(phrase)
    phrases.setdefault(first[0] if first else "", []).append(phrase)
  return phrases
