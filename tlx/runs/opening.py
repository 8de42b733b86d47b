"""Finds what a model's name stands for."""

import dataclasses
import os
from pathlib import Path

from tlx.core.errors import UserError
from tlx.core.types import Place
from tlx.models import Tokenizer, huggingface
from tlx.models.model import Origin
from tlx.runs.adapters import open_adapter
from tlx.runs.folder import RunFolder
from tlx.runs.saved import Saved


def open_saved(name: str, base: Place | None = None, module: str | None = None) -> Saved | None:
  """A run folder or an adapter file, if `name` is one."""
  path = Path(name).expanduser()
  if base and not path.is_file():
    raise UserError(f"--base goes with an adapter file, and {name} is not one.")
  saved = (
    open_adapter(path, open_model, os.fspath(base) if base else None)
    if path.is_file()
    else RunFolder(path).saved()
  )
  return saved and dataclasses.replace(saved, module=module)


def open_model(name: str) -> Origin:
  """A hub name, a Hugging Face folder, a run folder or an adapter file."""
  saved = open_saved(name)
  return saved.origin() if saved else huggingface.open_folder(huggingface.locate(name), name)


def open_tokenizer(name: str) -> Tokenizer:
  """A model's tokenizer, without fetching its weights."""
  saved = open_saved(name)
  return saved.origin().tokenizer if saved else Tokenizer(huggingface.locate(name, weights=False))
