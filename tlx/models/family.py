"""What a model family supplies: a builder, a config translation and a weight table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from tlx.core.checks import require_share
from tlx.models.encoder_decoder import EncoderDecoder


@dataclass(frozen=True)
class Execution:
  """How a network is run. None of this changes its parameters or their names."""

  dtype: str = "float32"
  dropout: float = 0.0
  remat: bool = False
  scan: bool = False
  fused: bool = False

  def __post_init__(self) -> None:
    require_share(dropout=self.dropout)


class Tensor(NamedTuple):
  """Where one parameter lives in a Hugging Face checkpoint."""

  name: str
  transposed: bool = False
  copies: tuple[str, ...] = ()  # other names that a checkpoint may give the same values


@runtime_checkable
class Architecture(Protocol):
  """A frozen dataclass of JSON values that fixes a network's shape."""

  __dataclass_fields__: ClassVar[dict[str, Any]]
  model_type: ClassVar[str]
  unused_tensors: ClassVar[tuple[str, ...]]  # in published checkpoints, and read by nothing

  @property
  def vocab_size(self) -> int: ...

  def __hash__(self) -> int: ...

  def build(self, execution: Execution) -> EncoderDecoder: ...

  def weight_table(self) -> dict[str, Tensor]: ...

  def to_hf(self) -> dict[str, Any]: ...

  @classmethod
  def from_hf(cls, config: Mapping[str, Any], is_separate: Callable[[str, str], bool]) -> Self:
    """`is_separate(a, b)` says whether tensor a exists and differs from tensor b."""
    ...
