"""The network over arrays that a run starts from, as the run's settings change it."""

import dataclasses
import functools
from typing import Any

from tlx.core import meshes, selectors
from tlx.core.errors import UserError
from tlx.data import Labelled
from tlx.models.heads import READOUT, TASK_LAYERS
from tlx.models.media import ImageFamily, MediaFamily, reads_frames
from tlx.models.model import ArrayOrigin, abstract_params, random_params, read_with_new
from tlx.models.multimodal import Multimodal
from tlx.models.resnet import ResNet
from tlx.models.wav2vec2 import Wav2Vec2
from tlx.runs.run import NOT_FOR_ARRAYS, NOT_FOR_SMALL_NETWORKS, Run


def for_run(run: Run, base: ArrayOrigin | None) -> ArrayOrigin | None:
  """None stands for a small network with random weights, whose shapes the data decides."""
  network: Any = run.network or (base and base.architecture)
  if base and isinstance(network, MediaFamily):
    if _body(base.architecture) != _body(network):
      raise UserError(f"{base.name} has another network. Drop Run.network or Run.model.")
    network = base.architecture
  run.refuse(NOT_FOR_ARRAYS, "is for text models. Drop it")
  if not isinstance(network, MediaFamily):
    run.refuse(NOT_FOR_SMALL_NETWORKS, f"does not apply to {type(network).__name__}. Drop it")
    return base
  run.refuse(["transductive"], "needs a network that normalises by its batch. Drop it")
  if isinstance(network, ResNet):
    run.refuse(["scan_layers"], "needs layers that are alike, which a ResNet's are not. Drop it")
  else:
    run.refuse(["train_statistics"], "needs a network with batch norm. Drop it")
  changed = at_size(network, run.image_size)
  if isinstance(network, Wav2Vec2):
    changed = dataclasses.replace(network, per_frame=_asks_of_frames(run))
  elif isinstance(network, Multimodal):
    if run.head or not isinstance(run.data, Labelled):
      raise UserError("Multimodal writes text. Give it data.multimodal, and no head or method.")
  elif run.head not in (None, "classify"):
    raise UserError(f"A model of images has only the head 'classify', not {run.head!r}.")
  is_same_task = reads_frames(changed) == reads_frames(network) and not run.method
  top = run.task_layers or (network.task_layers if is_same_task or not base else None)
  changed = dataclasses.replace(changed, task_layers=top)
  if base is None or run.from_scratch:
    read = functools.partial(random_params, changed, run.seed)
    return ArrayOrigin(f"random weights (seed {run.seed})", changed, read, lambda: run.seed)
  if is_same_task and top == network.task_layers:
    return dataclasses.replace(base, architecture=changed)
  return _with_new_head(base, changed, run.seed)


def at_size(network: Any, image_size: int | None) -> Any:
  if image_size and not isinstance(network, ImageFamily):
    raise UserError("image_size needs a model of images. Drop it.")
  return dataclasses.replace(network, image_size=image_size) if image_size else network


def _body(network: Any) -> dict[str, Any]:
  """Its settings, but for those that a run changes."""
  return vars(network) | dict.fromkeys(("task_layers", "per_frame", "image_size"))


def _asks_of_frames(run: Run) -> bool:
  """Unless the head is named, targets that are no closed set are transcripts."""
  if getattr(run.data, "objective", None):
    run.refuse(["head"], "does not apply to an objective. Drop it")
    return True
  if run.head not in (None, "classify", "ctc"):
    raise UserError(f"A model of audio has the heads 'classify' and 'ctc', not {run.head!r}.")
  return run.head == "ctc" if run.head else getattr(run.data, "has_free_text", False)


def _with_new_head(base: ArrayOrigin, network: MediaFamily, seed: int) -> ArrayOrigin:
  paths = selectors.flatten(abstract_params(network, meshes.imagined()))
  new = [path for path in paths if path.startswith(TASK_LAYERS)]
  read = functools.partial(read_with_new, base, network, new, seed)
  return dataclasses.replace(base, architecture=network, read=read, new=(*new, f"{READOUT}/kernel"))
