"""Finds what a model's name stands for."""

from pathlib import Path

from tlx.core.errors import UserError
from tlx.models import Tokenizer, huggingface
from tlx.models.model import Origin
from tlx.runs.adapters import open_adapter
from tlx.runs.folder import RunFolder
from tlx.runs.saved import Saved


def open_saved(name: str, base: str | None = None) -> Saved | None:
  """A run folder or an adapter file, if `name` is one."""
  if (path := Path(name).expanduser()).is_file():
    return open_adapter(path, open_model, base)
  if base:
    raise UserError(f"--base goes with an adapter file, and {name} is not one.")
  return RunFolder(path).saved()


def open_model(name: str) -> Origin:
  """A hub name, a Hugging Face folder, a run folder or an adapter file."""
  saved = open_saved(name)
  return saved.origin() if saved else huggingface.open_folder(huggingface.locate(name), name)


def open_tokenizer(name: str) -> Tokenizer:
  """A model's tokenizer, without fetching its weights."""
  saved = open_saved(name)
  return saved.origin().tokenizer if saved else Tokenizer(huggingface.locate(name, weights=False))
