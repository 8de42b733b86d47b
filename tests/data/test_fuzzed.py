"""Whatever is done to a file, a reader gives rows or a `UserError`."""

import contextlib
import gzip
import json
import random
import re

import numpy as np
import pytest

from tlx.core.errors import UserError
from tlx.corpora.wet import read_wet
from tlx.data import annotated, conll, read_dictionary
from tlx.models.word_vectors import WordVectors

TREE = """# text = Don't go
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_
3\tgo\tgo\tVERB\tVB\t_\t0\troot\t_\t_
3.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_

"""
QUESTION = {"id": "1", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}
SQUAD = {"data": [{"paragraphs": [{"context": "Ann went.", "qas": [QUESTION]}]}]}
WET = "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: a\r\nContent-Length: 5\r\n"
WET += "\r\nHello\r\n\r\n"
TABLE = 'text,label\n"a, ""b""",1\nc,0\n'
VECTOR = np.float32([1, 2]).tobytes()
INSERTS = [b"", b"\n", b"\r", b"\t", b" ", b'"', b"\0", b"\xff", b"-1", b"0", b"1e999", b"9" * 30]
INSERTS += [b"null", b"[]", b"{}", b"true", b"_", b"#", b"[" * 2000, "²".encode(), b"9" * 5000]


def table(path):
  return list(annotated.read_rows(path, ["text"], "label"))


def annotations(path):
  return list(annotated.read_rows(path, []))


def trees(path):
  return list(map(annotated.tree_example, conll.read(path, conll.TREE)))


FILES = {
  "a.csv": (TABLE, table),
  "a.csv.gz": (gzip.compress(TABLE.encode(), mtime=0), table),
  "a.tsv": ('text\tlabel\nsaid "a\t1\nc\t0\n', table),
  "a.jsonl": ('{"text": "a", "label": 1}\n{"text": ["b"], "label": 0}\n', table),
  "a.conll": ("-DOCSTART- O\n\nAnn B-PER\nwent O\n\nGo O\n", annotations),
  "tags.conllu": (TREE * 2, annotations),
  "trees.conllu": (TREE * 2, trees),
  "squad.json": (json.dumps(SQUAD), annotations),
  "a.wet": (WET * 2, lambda path: list(read_wet(path))),
  "dictionary.txt": ("cat\tKatze\ndog\tHund\n", read_dictionary),
  "a.vec": ("2 2\ncat 1 2.5\ndog -3 4\n", WordVectors.read),
  "a.bin": (b"2 2\ncat " + VECTOR + b"\ndog " + VECTOR + b"\n", WordVectors.read),
}


def spoilt(content, rng):
  """With a few words or marks replaced, repeated or cut off after."""
  parts = re.findall(rb'"\w*"|\w+|.', content, re.DOTALL)
  for _ in range(rng.randint(1, 3)):
    at = rng.randrange(len(parts))
    if rng.random() < 0.1:
      del parts[at + 1 :]
    else:
      parts[at] = rng.choice([*INSERTS, *rng.choices(parts, k=5), 2 * parts[at]])
  return b"".join(parts)


@pytest.mark.parametrize("name", FILES)
def test_a_spoilt_file_is_read_or_refused(name, tmp_path):
  (content, read), rng, path = FILES[name], random.Random(0), tmp_path / name
  path.write_bytes(content := content if isinstance(content, bytes) else content.encode())
  assert read(path)
  crashes = {}
  for _ in range(500):
    path.write_bytes(changed := spoilt(content, rng))
    try:
      with contextlib.suppress(UserError):
        read(path)
    except Exception as error:
      crashes[repr(error)[:40]] = changed[:200]
  assert not crashes
