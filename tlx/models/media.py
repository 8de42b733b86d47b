"""What the families of images and of audio share: a front end, an encoder, and a way to pool."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.checks import require_positive
from tlx.core.errors import UserError, suggest
from tlx.core.types import Batch, Params
from tlx.layers import segments
from tlx.layers.dropout import Dropout, Seed, seed_from
from tlx.layers.transformer import Part
from tlx.models.family import Execution, Family, Tensor
from tlx.models.task_layers import TaskLayers, TaskNetwork

RESAMPLINGS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""In the order of Pillow's numbers for them."""


class States(NamedTuple):
  """Of some layers, with one example a row. Segments are 1, and 0 on padding."""

  layers: Sequence[Any]
  segments_NL: Any


class MediaNetwork(nn.Module, kw_only=True):  # type: ignore[call-arg]
  """Gives features [N, D] or, `per_frame`, [N, L, D]. A batch may hold its `body`'s `states`."""

  make_embedding: Part  # from a batch and a seed, to vectors and their segments
  make_encoder: Part
  pooling: str
  top: TaskLayers | None
  per_frame: bool
  dropout: float
  dtype: str

  def setup(self) -> None:
    self.embedding, self.encoder = self.make_embedding(), self.make_encoder()
    if self.top:
      self.task_layers = TaskNetwork(self.top, self.dtype)
    self.drop = Dropout(self.dropout)

  def __call__(
    self, batch: Batch, key: jax.Array | None = None, reference: Batch | None = None
  ) -> jax.Array:
    seed = seed_from(key)
    if self.is_mutable_collection("intermediates") and not self.is_initializing():
      self.sow("intermediates", "layers", self.for_distilling(batch))
    layers, own_NL = batch["states"] if "states" in batch else self.body(batch, seed)
    if self.top:
      x = self.task_layers(list(layers), own_NL, None if self.per_frame else _whole(own_NL), seed)
    else:
      x = self.drop(layers[0], seed)
    return x if self.per_frame else x[:, 0]

  def front(self, batch: Batch, seed: Seed) -> tuple[jax.Array, jax.Array]:
    return self.embedding(batch, seed)

  @property
  def pools(self) -> bool:
    """Whether `body` does, which leaves far less to store. A mix of means is the mean of a mix."""
    if self.per_frame or not (top := self.top):
      return not self.per_frame
    return top.mix and top.pooling == "mean" and not (top.convolutions or top.lstm_layers)

  def body(self, batch: Batch, seed: Seed = None) -> States:
    """No more than what comes after it reads."""
    if self.top and self.top.mix:
      layers, own_NL = self.every_layer(batch, seed)
      if not self.pools:
        return States(layers, own_NL)
      return States([segments.means(x, _whole(own_NL), own_NL) for x in layers], _whole(own_NL))
    x_NLD, own_NL = self.front(batch, seed)
    if not self.pools:
      return States([self.encoder(x_NLD, own_NL, seed=seed)], own_NL)
    if self.pooling == "first":  # so the last layer computes no other column
      x_N1D = self.encoder(x_NLD, own_NL, seed=seed, columns_BS=0 * _whole(own_NL))
    else:
      x_N1D = segments.means(self.encoder(x_NLD, own_NL, seed=seed), _whole(own_NL), own_NL)
    return States([x_N1D], _whole(own_NL))

  def every_layer(self, batch: Batch, seed: Seed = None) -> States:
    """Before the first layer, and after each."""
    x_NLD, own_NL = self.front(batch, seed)
    return States(self.encoder.every_layer(x_NLD, own_NL, seed), own_NL)

  def pooled_layers(self, batch: Batch, pooling: str) -> list[jax.Array]:
    layers, own_NL = self.every_layer(batch)
    return [segments.pooled(x, _whole(own_NL), own_NL, pooling)[:, 0] for x in layers]

  def for_distilling(self, batch: Batch) -> list[jax.Array]:
    layers, own_NL = self.every_layer(batch)
    return [x * own_NL[..., None] for x in layers[1:]]

  @nn.nowrap
  def mean_states(self, params: Params, batch: Batch) -> jax.Array:
    return self.run("pooled_layers", params, batch, "mean")[-1][:, None]

  @nn.nowrap
  def run(self, method: str, params: Params, *args: Any) -> Any:
    return self.apply({"params": params}, *args, method=method)


def _whole(own_NL: jax.Array) -> jax.Array:
  return jnp.ones((len(own_NL), 1), jnp.int32)


@dataclass(frozen=True)
class MediaFamily(Family):
  """A network for `Run.network` that reads files. Its fields include their preprocessing."""

  task_layers: TaskLayers | None = field(default=None, kw_only=True)

  medium: ClassVar[str]
  pooling: ClassVar[str] = "mean"
  processor: ClassVar[Mapping[str, Any]]  # the settings in `transformers` that none may change

  def __post_init__(self) -> None:
    for name, value in vars(self).items():  # so that it can be hashed
      object.__setattr__(self, name, tuple(value) if isinstance(value, list) else value)
    super().__post_init__()

  @property
  @abc.abstractmethod
  def input_shape(self) -> tuple[int, ...]:
    """Of an example, or of the shortest."""

  @abc.abstractmethod
  def build(self, execution: Execution) -> MediaNetwork: ...

  # What a family that `transformers` has too must define.

  def weight_table(self) -> dict[str, Tensor]:
    return {}

  @classmethod
  def settings_from_processor(cls, processor: dict[str, Any]) -> dict[str, Any]:
    """Takes those that it reads out of `processor`."""
    return {}

  def to_processor(self) -> dict[str, Any]:
    return {}

  def for_export(self, params: Params) -> tuple["MediaFamily", Params]:
    """The same network, with no setting that `transformers` lacks."""
    return self, params

  def network_settings(self, execution: Execution) -> dict[str, Any]:
    own = {"pooling": self.pooling, "top": self.task_layers, "per_frame": reads_frames(self)}
    return own | {"dropout": execution.dropout, "dtype": execution.dtype}


def reads_frames(network: object) -> bool:
  return getattr(network, "per_frame", False)


@dataclass(frozen=True, kw_only=True)
class ImageFamily(MediaFamily):
  """Reads bytes [N, size, size, 3], which it standardises."""

  image_size: int = 224
  resampling: str = "bilinear"
  mean: Sequence[float] = (0.5, 0.5, 0.5)
  deviation: Sequence[float] = (0.5, 0.5, 0.5)

  medium = "images"

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.resampling not in RESAMPLINGS:
      hint = suggest(self.resampling, RESAMPLINGS)
      raise UserError(f"Unknown resampling {self.resampling!r}. {hint}")
    if not len(self.mean) == len(self.deviation) == 3:
      raise UserError("mean and deviation each take three numbers: red, green and blue.")
    require_positive(deviation=min(self.deviation))

  @property
  def input_shape(self) -> tuple[int, ...]:
    return self.image_size, self.image_size, 3

  @property
  def shorter_side(self) -> int | None:
    """That a picture is scaled to before its centre is cut out. With none, it is stretched."""
    return None

  def example(self) -> tuple[Batch]:
    return ({"inputs": np.zeros((1, *self.input_shape), np.uint8), "weights": np.ones(1, "f4")},)

  def standardised(self, pixels: jax.Array) -> jax.Array:
    return (pixels / np.float32(255) - np.array(self.mean, "f4")) / np.array(self.deviation, "f4")

  @classmethod
  def settings_from_processor(cls, processor: dict[str, Any]) -> dict[str, Any]:
    size = processor.pop("size", None)
    if isinstance(size, Mapping) and len(sides := set(filter(None, size.values()))) == 1:
      (size,) = sides
    if not isinstance(size, int):
      raise UserError(f"tlx reads square images, and the model's processor has the size {size}.")
    return {
      "image_size": size,
      "resampling": RESAMPLINGS[processor.pop("resample", RESAMPLINGS.index(cls.resampling))],
      "mean": processor.pop("image_mean", ImageFamily.mean),
      "deviation": processor.pop("image_std", ImageFamily.deviation),
    }

  def to_processor(self) -> dict[str, Any]:
    resample = RESAMPLINGS.index(self.resampling)
    return {"resample": resample, "image_mean": self.mean, "image_std": self.deviation}


IMAGE_PROCESSOR = dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "do_convert_rgb"), True)
IMAGE_PROCESSOR |= {"rescale_factor": 1 / 255}  # type: ignore[dict-item]
