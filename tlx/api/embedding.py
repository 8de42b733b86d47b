"""Turns texts, pictures and clips into vectors."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tlx.api import media
from tlx.api.asking import Input, chunks, texts_of
from tlx.api.loading import Usable, any_loaded, loaded, reads_media
from tlx.api.training import as_list
from tlx.core import hosts, paths
from tlx.core.errors import UserError
from tlx.core.types import Place
from tlx.data import tables
from tlx.data.files import existing_file, kind_of, read_lines
from tlx.data.formats.texts import Classify
from tlx.inference import embedding
from tlx.inference.generation import report_losses
from tlx.models import Model

_Part = tuple[list[Sequence[str]], np.ndarray]


def embed(
  model: Usable,
  inputs: Sequence[Input] | Any,
  *,
  layers: int | Sequence[int] | None = None,
  pooling: str | None = None,
  normalize: bool = False,
  prefix: str = "",
) -> np.ndarray:
  """A float32 vector for each text or pair: the pooled states of `layers`, side by side.

  Layer 0 is the embedding. `pooling` is "mean", "first", "last" or "max", over a text's tokens.
  By default, a text has its last layer's mean, and a picture or a clip what its head reads.

  >>> tlx.embed("sentence-transformers/all-MiniLM-L6-v2", ["A cat.", "A kitten."], normalize=True)
  """
  if reads_media(model := any_loaded(model)):
    return media.embed(model, media.instructed(model, inputs, prefix), layers, pooling, normalize)
  model = loaded(model)
  model = model if isinstance(model, Model) else model.text_model()
  rows, format = (
    texts_of(inputs),
    Classify(model.usage.input_length, prefix.strip()),
  )
  tokens, is_cut = format.whole_texts(rows, model.tokenizer)
  report_losses(model.tokenizer, tokens, int(is_cut.sum()), len(rows), format.length)
  chosen = np.ravel(-1 if layers is None else layers).tolist()
  return embedding.embed(model, tokens, chosen, "mean" if pooling is None else pooling, normalize)


def embed_file(
  model: Usable, file: Place, *, out: Place, input: str | Sequence[str] = (), **options: Any
) -> Path:
  """Writes a vector for each row of a table, or with no `input`, for each line of a text file.

  A model of images or audio also takes a folder, whose files come in the order of their paths.

  `out` is a new `.npy` file, or a `.parquet` one that has the inputs and a column `embedding`.
  """
  hosts.join()
  out, columns = paths.as_path(out), as_list(input)
  if out.suffix.lower() not in (".npy", ".parquet") or hosts.on_leader("folder", out.exists):
    raise UserError(f"{out} must be a new file, whose name ends in .npy or .parquet.")
  if not paths.as_path(file).is_dir():
    existing_file(file)  # before a model is fetched
  if reads_media(model := any_loaded(model)):
    found, columns = media.in_parts(file, columns), columns or ["file"]
    inputs: Any = (([[name] for name in names], sources) for names, sources in found)
  else:
    inputs, model = ((chunk, chunk) for chunk in chunks(_texts(file, columns))), loaded(model)
  parts = ((shown, embed(model, own, **options)) for shown, own in inputs)
  with paths.staging(out.parent) if hosts.is_leader() else tempfile.TemporaryDirectory() as scratch:
    whole = Path(scratch, out.name)
    if out.suffix.lower() == ".npy":
      _write_array(whole, parts)
    else:
      _write_table(whole, parts, columns or ["text"])
  return out


def _texts(file: Place, columns: Sequence[str]) -> Iterator[Sequence[str]]:
  if kind_of(path := existing_file(file)) in tables.KINDS and not columns:
    raise UserError(f"{path} is a table. Name its column with --input.")
  return tables.read_columns(path, columns) if columns else ([x.strip()] for x in read_lines(path))


def _write_array(path: Path, parts: Iterator[_Part]) -> None:
  """NumPy leaves room in a header for the number of rows to grow."""
  count = 0
  with path.open("wb") as file:
    for _, vectors in parts:
      count += len(vectors)
      header = np.lib.format.header_data_from_array_1_0(vectors)
      file.seek(0)
      np.lib.format.write_array_header_1_0(file, header | {"shape": (count, vectors.shape[1])})
      file.seek(0, 2)
      file.write(vectors.tobytes())


def _write_table(path: Path, parts: Iterator[_Part], columns: Sequence[str]) -> None:
  import pyarrow.parquet

  with contextlib.ExitStack() as stack:
    writer = None
    for rows, vectors in parts:
      listed = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
      table = pyarrow.table([*map(list, zip(*rows, strict=True)), listed], [*columns, "embedding"])
      writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
      writer.write_table(table)
