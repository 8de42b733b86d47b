import csv
import gzip
import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tlx.core.errors import UserError
from tlx.data.files import MAX_LINE
from tlx.data.tables import read_columns

ROWS = [
  ("'tis one, or two; three", "NA"),
  ('He said "no" to the dogs\'', "007"),
  ("#1 café", "2024-01-02"),
  ("plain", "1.0"),
]


def separated(rows=ROWS, header=("text", "label"), **dialect):
  text = io.StringIO()
  csv.writer(text, **dialect).writerows([header, *rows])
  return text.getvalue()


def parquet():
  buffer = io.BytesIO()
  table = pyarrow.table(dict(zip(("text", "label"), zip(*ROWS, strict=True), strict=True)))
  pyarrow.parquet.write_table(table, buffer)
  return buffer.getvalue()


JSON_LINES = "".join(json.dumps({"id": 1, "Text": text, "label": y}) + "\n\n" for text, y in ROWS)
SAVED_AS = {
  "plain.csv": separated(),
  "data[1]*.CSV": separated(lineterminator="\n"),
  "old_mac.csv": separated(lineterminator="\r"),
  "semicolons.csv": separated(delimiter=";", quoting=csv.QUOTE_ALL),
  "bom.csv": "\ufeff" + separated(),
  "title.csv": "Export of the text\n,\n" + separated(),
  "headers.csv": separated(header=(" TEXT ", "Label")),
  "blank_rows.csv": separated([ROWS[0], ("", ""), (" ",), (), *ROWS[1:], ()]),
  "trailing.csv": separated([(*row, "") for row in ROWS]),
  "quoted.tsv": separated(delimiter="\t"),
  "bare.tsv": "".join("\t".join(row) + "\n" for row in [("text", "label"), *ROWS]),
  "packed.csv.gz": gzip.compress(separated().encode()),
  "records.jsonl": JSON_LINES,
  "records.jsonl.gz": gzip.compress(JSON_LINES.encode()),
  "columns.parquet": parquet(),
  "columns.parquet.gz": gzip.compress(parquet()),
}


def read(folder, name, content, columns=("text", "label")):
  (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
  return list(read_columns(folder / name, columns))


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
  assert read(tmp_path, name, SAVED_AS[name]) == ROWS


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("seed", range(10))
def test_any_text_survives_a_csv_writer(tmp_path, separator, seed):
  rng = np.random.default_rng(seed)
  rows = [
    tuple("a" + "".join(rng.choice(list("a ,;\t\n\"'\\#é"), 6)) + "z" for _ in range(2))
    for _ in range(8)
  ]
  assert read(tmp_path, "t.csv", separated(rows, delimiter=separator)) == rows


def test_loose_quotes_in_a_tsv_do_not_join_rows(tmp_path):
  rows = read(tmp_path, "t.tsv", 'text\tlabel\n"open\ta\nclose"\tb\n')
  assert rows == [('"open', "a"), ('close"', "b")]


def test_a_single_column_keeps_its_commas_and_its_empty_cells(tmp_path):
  assert read(tmp_path, "t.csv", "text\na, b\nc\n", ["text"]) == [("a, b",), ("c",)]
  cells = [("a, b",), ('two\n"lines"',), ("a\ttab",)]
  assert read(tmp_path, "t.csv", separated(cells, ["text"]), ["text"]) == cells
  assert read(tmp_path, "t.tsv", 'text\n" a\nb\n', ["text"]) == [('" a',), ("b",)]
  assert read(tmp_path, "t.csv", 'text\n"a, b"\n""\nc\n', ["text"]) == [("a, b",), ("",), ("c",)]


def test_json_values_become_text(tmp_path):
  content = '{"text": 1, "label": true}\n{"text": ["a"], "label": null}\n{"text": 2.5}\n'
  assert read(tmp_path, "t.jsonl", content) == [("1", "true"), ('["a"]', ""), ("2.5", "")]


BROKEN = {
  "empty.csv": ("", "is empty"),
  "blank.csv": ("\n \n", "is empty"),
  "header.csv": ("text,label\n", "has no rows"),
  "column.csv": ("text,tag\na,b\n", "no column 'label'. Its header holds: 'text', 'tag'"),
  "in_data.csv": ("a,b\nc,d\ntext,label\ne,f\n", "no column 'text'"),
  "twice.csv": ("text,label,label\na,b,c\n", "2 columns named 'label'"),
  "comma.csv": ("text,label\na,b\nc, d,e\n", "line 3 .* 3 fields and the header has 2"),
  "quote.csv": ('text,label\n"a,b\nc,d\n', "line 2 "),
  "latin.csv": ("text,label\ncafé,b\n".encode("latin-1"), "not UTF-8"),
  "wide.csv": ("text,label\na,b\n".encode("utf-16-le"), "not UTF-8"),
  "long.csv": ("text,label\n" + "a" * MAX_LINE, "over the limit"),
  "cut.csv.gz": (SAVED_AS["packed.csv.gz"][:-9], "Cannot read"),
  "array.json": ('[{"text": "a", "label": "b"}]', "one JSON object on each line"),
  "deep.jsonl": ("[" * 100_000, "line 1 "),
  "key.jsonl": ('{"text": "a"}', "no column 'label'"),
  "not.parquet": ("text,label\n", "as Parquet"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_table_is_refused_with_its_cause(tmp_path, name):
  content, message = BROKEN[name]
  with pytest.raises(UserError, match=message):
    read(tmp_path, name, content)


@pytest.mark.parametrize(
  ("name", "column", "count"),
  [
    ("glue/MRPC/train.tsv", "#1 String", 3668),
    ("glue/QNLI/dev.tsv.gz", "sentence", 5463),
    ("glue/STS-B/train.tsv", "sentence1", 5749),
    ("banking77/train.csv", "text", 10003),
    ("amazon_blitzer/books/train.tsv.gz", "sentence", 1700),
    ("sib200/zho_Hans/train.tsv", "text", 701),
  ],
)
def test_awkward_real_files_have_their_published_row_counts(data_dir, name, column, count):
  assert len(list(read_columns(data_dir / name, [column]))) == count
