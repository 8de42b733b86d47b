"""Reads SQuAD's JSON, versions 1.1 and 2.0."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tlx.core.errors import UserError
from tlx.data.files import kind_of, read_pieces, read_whole

COLUMNS = ("question", "context")
_HEAD = 2**16


def is_squad(path: Path) -> bool:
  if kind_of(path) != ".json":
    return False
  head = "".join(itertools.islice(read_pieces(path, _HEAD), 50))
  return bool(
    re.search(r'(?<!\\)"data"\s*:\s*\[', head) and re.search(r'(?<!\\)"paragraphs"\s*:', head)
  )


def read(path: Path) -> Iterator[dict[str, Any]]:
  """Each question, with TFDS's fields. One that has no answer in its context has the answer ''."""
  text = read_whole(path)
  try:
    paragraphs = [each for article in json.loads(text)["data"] for each in article["paragraphs"]]
    rows = [_row(question, each["context"]) for each in paragraphs for question in each["qas"]]
  except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
    raise UserError(
      f"{path} is not in SQuAD's format: {type(error).__name__}: {error!s:.200}."
    ) from error
  if not rows:
    raise UserError(f"{path} has no questions. Give a file that holds data.")
  yield from rows


def _row(question: dict[str, Any], context: str) -> dict[str, Any]:
  answers = [{"text": ""}] if question.get("is_impossible") else question.get("answers") or []
  texts = [str(answer["text"]) for answer in answers]
  "".join([question["question"], context, *texts]).encode()  # only text, and no half surrogates
  starts = [int(x) for x in (str(each.get("answer_start")) for each in answers) if x.isdecimal()]
  return {
    "id": question.get("id"),
    "question": question["question"],
    "context": context,
    "answers": {"text": texts, "answer_start": starts},
  }
