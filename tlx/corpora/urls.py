"""The parts of a URL that tell pages and sites apart."""

import re

_START = re.compile(r"(?:https?://)?(?:www\.)?", re.IGNORECASE)
_TRACKING = re.compile(r"\?(?:utm_|ref|feed)")
_HOST = re.compile(r"(?:(?:\w+:)?//)?(?:[^/?#]*@)?(?:www\.)?([^/?#:]*)")


def plain_url(url: str) -> str:
  """Without what C4 disregards: the scheme, `www.`, a tracking query and a last slash."""
  return _TRACKING.split(_START.sub("", url, count=1), maxsplit=1)[0].rstrip("/")


def host_of(url: str) -> str:
  """In lower case and without `www.`. A bare host is its own."""
  return _HOST.findall(url.lower())[0].rstrip(".")
