"""Finds what a model's name stands for."""

import contextlib
import dataclasses

from tlx.core import paths
from tlx.core.errors import UserError
from tlx.core.types import Place
from tlx.models import Architecture, Tokenizer, configs, huggingface, t5x
from tlx.models.model import Origin
from tlx.runs.adapters import open_adapter
from tlx.runs.folder import RunFolder
from tlx.runs.saved import Saved


def open_saved(name: str, base: Place | None = None, module: str | None = None) -> Saved | None:
  """A run folder or an adapter file, if `name` is one."""
  path = paths.as_path(name)
  if base and not path.is_file():
    raise UserError(f"--base goes with an adapter file, and {name} is not one.")
  saved = (
    open_adapter(path, open_model, paths.name_of(base) if base else None, module)
    if path.is_file()
    else RunFolder(path).saved()
  )
  return saved and dataclasses.replace(saved, module=module)


def open_model(name: str, *, weights: bool = True) -> Origin:
  """A hub name, a Hugging Face folder, a T5X checkpoint, a run folder or an adapter file.

  Without `weights`, a hub model's are fetched only if its shape cannot be known otherwise.
  """
  if saved := open_saved(name):
    return saved.origin()
  if checkpoint := t5x.find(paths.as_path(name)):
    return t5x.open_checkpoint(checkpoint)
  if not weights:
    with contextlib.suppress(UserError):
      return huggingface.open_folder(huggingface.locate(name, weights=False), name)
  return huggingface.open_folder(huggingface.locate(name), name)


def family_named(name: str) -> type[Architecture]:
  """A model's family, from as little as will tell."""
  path = paths.as_path(name)
  if path.is_file() or t5x.find(path):
    return type(open_model(name).architecture)
  found = RunFolder(path).record() or huggingface.config_in(huggingface.locate(name, weights=False))
  if "model_type" not in found:
    return type(open_model(name).architecture)  # which says what is wrong
  return configs.family_of(found["model_type"], name)


def open_tokenizer(name: str) -> Tokenizer:
  """A model's tokenizer, without fetching its weights."""
  if open_saved(name) or t5x.find(paths.as_path(name)):
    return open_model(name).tokenizer
  return huggingface.tokenizer_of(huggingface.locate(name, weights=False))
