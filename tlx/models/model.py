"""A network with its weights and tokenizer, and the places that these can come from."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from tlx.core import marks, meshes, selectors, sharding
from tlx.core.episodes import Spec
from tlx.core.errors import UserError
from tlx.core.ragged import Ragged
from tlx.core.types import Batch, Params
from tlx.layers.additions import dense
from tlx.models.embeddings import with_spellings
from tlx.models.family import DECODER, Architecture, Execution, Family
from tlx.models.heads import OF_TEXTS, READOUT, TASK_LAYERS, Head
from tlx.models.network import Network
from tlx.models.recurrent import sized_for
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import Usage


@dataclass(frozen=True, eq=False, repr=False)
class Model:
  """What `tlx.load` returns.

  >>> model = tlx.load("google-t5/t5-small")
  >>> batch = model.tokenize(["translate English to German: Thank you."], ["Danke."])
  >>> logits = model.apply(model.params, batch)
  """

  architecture: Architecture
  network: Network
  params: Params
  tokenizer: Tokenizer
  mesh: Mesh
  usage: Usage

  def apply(self, params: Params, batch: Batch, key: jax.Array | None = None) -> jax.Array:
    """Logits [B, L, V] for the batch's targets. Pure; a `key` turns dropout on."""
    return self.network.logits_for(params, batch, key)

  def tokenize(
    self, inputs: Sequence[str | Sequence[str]], targets: Sequence[str] | None = None
  ) -> Batch:
    """A padded batch with one example a row. An input is a text or a pair of them.

    With no `targets`, the logits are those of the model's class in `transformers`: one set for
    each text, or for each token. A decoder's are for every token but the first.
    """
    tokens = self.tokenizer.encode_inputs(inputs)
    if targets is not None:
      if not self.architecture.writes:
        raise UserError("This model writes no text, so leave the targets out.")
      answers = self.tokenizer.encode_answers(targets)
    elif self.architecture.kind in OF_TEXTS:
      answers = Ragged.from_lists([[0]] * len(tokens))
      if self.architecture.kind == "choose":  # each input is one choice
        tokens.values[tokens.offsets[:-1]] |= marks.MARK
    elif self.architecture.writes and self.architecture.stacks == DECODER:
      tokens, answers = tokens.slice(0, 1), tokens.slice(1, tokens.lengths - 1)
    else:
      answers = Ragged(marks.ids(tokens.values), tokens.offsets)
      tokens = tokens.flagged(marks.MARK)
    batch = {}
    for side, own in (("input", tokens), ("target", answers)):
      batch[f"{side}s"], batch[f"{side}_segments"] = own.pad(len(own), max(own.lengths.max(), 1))
    return batch

  def with_params(self, params: Params) -> "Model":
    return dataclasses.replace(self, params=params)

  def __repr__(self) -> str:
    return f"Model({self.architecture})"


@dataclass(frozen=True)
class Origin:
  """A model before its weights are read, which a resumed run never needs to do."""

  name: str
  architecture: Architecture
  tokenizer: Tokenizer
  read: Callable[[Params], Params]  # from abstract, sharded parameters to real ones
  fingerprint: Callable[[], object]
  usage: Usage = dataclasses.field(default_factory=Usage)
  holds: Callable[[str], bool] = lambda path: False  # a parameter that its own head does not use
  new: tuple[str, ...] = ()  # the parameters that it lacks, which start at random
  in_parts: bool = False  # reading a few parameters costs no more than their share
  tuner: Any = None  # that it was trained with, if that cannot be folded into its own parameters
  added: tuple[str, ...] = ()  # that tuner's parameters, which `read` can give too

  def with_head(self, head: Head | None, seed: int, keep_classifier: bool = False) -> "Origin":
    """The same weights under another head. Those that both use are kept, bar the classifier."""
    architecture = self.architecture.with_head(head)
    own = selectors.flatten(abstract_params(self.architecture, meshes.imagined()))
    every = selectors.flatten(abstract_params(architecture, meshes.imagined()))
    before, after = (
      {path: x.shape for path, x in side.items() if path.startswith(TASK_LAYERS)}
      for side in (own, every)
    )
    replaced: tuple[str, ...] = () if keep_classifier else ("classifier/", "structure/")
    if before != after:
      replaced += (TASK_LAYERS,)
    new = tuple(p for p in every if not (p in own or self.holds(p)) or p.startswith(replaced))
    read = functools.partial(read_with_new, self, architecture, new, seed)
    return dataclasses.replace(self, architecture=architecture, read=read, new=new)

  def untied(self) -> "Origin":
    """With a copy of the embedding as the vocabulary's output layer, if it is the embedding."""
    if self.architecture.head or not vars(self.architecture)["tie_head"]:
      return self

    def read(abstract: Params) -> Params:
      params = self.read({part: own for part, own in abstract.items() if part != "head"})
      if "head" in abstract:
        transpose = jax.jit(jnp.transpose, out_shardings=abstract["head"]["kernel"].sharding)
        params["head"] = {"kernel": transpose(params["embedding"]["table"])}
      return params

    architecture = dataclasses.replace(self.architecture, tie_head=False)  # type: ignore[call-arg]
    return dataclasses.replace(self, architecture=architecture, read=read)

  def load(self, mesh: Mesh, execution: Execution) -> Model:
    params = self.read(abstract_params(self.architecture, mesh))
    return self.with_params(params, mesh, execution)

  def with_params(self, params: Params, mesh: Mesh, execution: Execution) -> Model:
    network = build_network(self.architecture, execution)
    return Model(self.architecture, network, params, self.tokenizer, mesh, self.usage)


@dataclass(frozen=True)
class ArrayOrigin:
  """The same for a network over arrays. If it has a readout, `read` gives that too."""

  name: str
  architecture: Any  # a `MediaFamily` or a `Backbone`
  read: Callable[[Params], Params]
  fingerprint: Callable[[], object]
  usage: Usage = dataclasses.field(default_factory=Usage)
  spec: Spec | None = None
  new: tuple[str, ...] = ()
  in_parts: bool = False
  tuner: Any = None
  added: tuple[str, ...] = ()
  tokenizer: None = None

  @property
  def has_readout(self) -> bool:
    return bool(self.spec and self.spec.outputs) and f"{READOUT}/kernel" not in self.new


AnyOrigin = Origin | ArrayOrigin


def read_with_new(
  origin: AnyOrigin, architecture: Family, new: Sequence[str], seed: int, abstract: Params
) -> Params:
  """The origin's parameters, but random ones of `architecture` at the `new` paths."""
  fresh, kept = selectors.split(abstract, list(selectors.flatten(abstract).keys() & new))
  made = fresh and random_params(architecture, seed, fresh)
  return selectors.merge(kept and origin.read(kept), made)


def require_layers(params: Params, layers: Sequence[int]) -> None:
  stack = params.get("encoder") or params.get("decoder", ())
  depth = sum(name.startswith("layer_") for name in stack)
  if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
    raise UserError(
      f"This model's layers run from 0, its embedding, to {depth}. Choose among them."
    )


def has_prompt(params: Params) -> bool:
  return any(re.search("(en|de)coder/prompt(/|$)", path) for path in selectors.flatten(params))


def unmergeable(weights: Params) -> list[str]:
  """The paths of a tuner's additions for which a model's own parameters have no room."""
  shapes = jax.eval_shape(as_arrays, weights)
  return [
    path for path, x in selectors.flatten(shapes).items() if x is None or path.endswith("/prompt")
  ]


def as_arrays(weights: Params) -> Params:
  """With each of a tuner's kernels as the one matrix that does the same."""
  return selectors.unflatten({path: dense(x) for path, x in selectors.flatten(weights).items()})


def from_scratch(architecture: Architecture, tokenizer: Tokenizer, seed: int) -> Origin:
  """Random weights, made straight in their shards."""
  architecture = sized_for(architecture, len(tokenizer))
  if len(tokenizer) > (size := build_network(architecture, Execution()).vocab_size):
    raise UserError(
      f"The tokenizer has {len(tokenizer)} tokens and the architecture's vocab_size is "
      f"{size}. Raise vocab_size."
    )
  read = functools.partial(random_params, architecture, seed)
  name = f"random weights (seed {seed})"
  return with_spellings(Origin(name, architecture, tokenizer, read, lambda: seed))


def random_params(architecture: Family, seed: int, abstract: Params) -> Params:
  def init(key: jax.Array) -> Params:
    return selectors.split(nn.unbox(_init(architecture, key)), list(selectors.flatten(abstract)))[0]

  return jax.jit(init, out_shardings=sharding.of(abstract))(jax.random.key(seed))


@functools.cache
def build_network(architecture: Family, execution: Execution) -> Any:
  """The same object for the same settings, so that jit's cache knows it again."""
  return architecture.build(execution)


def abstract_params(architecture: Family, mesh: Mesh) -> Params:
  """Each parameter's shape, dtype and sharding, with nothing allocated."""

  def place(box: Any) -> jax.ShapeDtypeStruct:
    placed = sharding.by_logical_axes(mesh, box.value.shape, box.names)
    return jax.ShapeDtypeStruct(box.value.shape, box.value.dtype, sharding=placed)

  boxes = _boxed_shapes(architecture)
  return jax.tree.map(place, boxes, is_leaf=lambda leaf: isinstance(leaf, nn.Partitioned))


def vocabulary_axes(architecture: Architecture) -> dict[str, int]:
  """By path, for the parameters that have something for each token."""
  boxes = selectors.flatten(_boxed_shapes(architecture.with_head(None)))
  return {path: box.names.index("vocab") for path, box in boxes.items() if "vocab" in box.names}


@functools.cache
def _boxed_shapes(architecture: Family) -> Params:
  return jax.eval_shape(lambda: _init(architecture, jax.random.key(0)))


def _init(architecture: Family, key: jax.Array) -> Params:
  return build_network(architecture, Execution()).init(key, *architecture.example())["params"]
