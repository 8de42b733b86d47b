"""The tasks of a sequence as one numbered list of examples, for each kind of data."""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlx.continual.strategy import Outputs
from tlx.core import placing, selectors, sharding
from tlx.core.episodes import VALUES
from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import describe, digest
from tlx.core.ragged import Examples, gather
from tlx.core.types import Batch, Context, Params
from tlx.data import Labelled, Layout, Mixture, Task, TaskSequence, labelled_arrays, views
from tlx.data.balancing import balanced_order
from tlx.data.labelled import array_pools, make_batch
from tlx.data.packing import Packer, with_slots
from tlx.evaluation.episodes import DEFAULT_EPISODES
from tlx.evaluation.evaluators import sample
from tlx.layers import segments
from tlx.meta.base import READOUT
from tlx.models import Usage
from tlx.models.backbones import Backbone
from tlx.models.model import Origin, build_network
from tlx.runs import posing
from tlx.runs.array_job import ArrayJob
from tlx.runs.job import Job
from tlx.runs.meta_job import MetaJob
from tlx.runs.run import Run
from tlx.runs.text_job import TextJob

_EPISODES_A_TASK, _SCORED_ARRAYS, _SCORED_TOKENS = 2**16, 512, 2048


class Course(abc.ABC):
  """`job` is an ordinary one on all the tasks, which supplies the model and its loss."""

  job: Job
  setting: str
  classes: list[np.ndarray]  # of each task's examples; all 0 where there are none
  head: str | None = None  # the parameters that give each class its logit
  has_outputs = True
  metric = "accuracy"

  @abc.abstractmethod
  def batch(self, examples: np.ndarray, rng: Any, task: int, rows: np.ndarray | None) -> Batch: ...

  @abc.abstractmethod
  def contents(self) -> tuple[Any, Any]: ...

  def one_a_row(self, examples: np.ndarray, rng: np.random.Generator) -> Batch:
    return self.batch(examples, rng, 0, np.arange(len(examples)))

  def plan(self, first_batches: Callable[[int], Sequence[np.ndarray]]) -> int:
    """The rows of a batch, given each task's first few."""
    return self.job.rows

  def shuffle(self, examples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(examples)

  def steps_for(self, examples: float) -> int:
    return self.job.steps_for(examples)

  def usage_for(self, task: int) -> Usage:
    return self.job.usage

  def outputs(self, params: Params, batch: Batch, context: Context, exact: bool = False) -> Outputs:
    raise NotImplementedError

  def layers(self, params: Params, batch: Batch, context: Context) -> list[jax.Array]:
    raise NotImplementedError

  def held_out(self, task: int) -> Sequence[Batch]:
    """For a classifier. A class that training lacks has the target −1."""
    raise NotImplementedError

  def score(self, params: Params, task: int) -> Mapping[str, float]:
    """For any other model."""
    raise NotImplementedError

  @property
  def labels(self) -> Sequence[str]:
    return self.job.usage.labels or ()

  @functools.cached_property
  def starts(self) -> np.ndarray:
    return np.cumsum([0, *map(len, self.classes)])

  def task_of(self, examples: np.ndarray) -> np.ndarray:
    return np.searchsorted(self.starts, examples, side="right") - 1


def make_course(run: Run, sequence: TaskSequence, mesh: Mesh | None, origin: Any) -> Course:
  plain = dataclasses.replace(run, continual=None, eval_every=None)
  if isinstance(sequence.first, Task):
    return TextCourse(plain, sequence, mesh, origin)
  if isinstance(sequence.first, Labelled):
    return ArrayCourse(plain, sequence, mesh)
  return EpisodeCourse(plain, sequence, mesh, origin)


def own_label(task: str, label: object, setting: str) -> str:
  """Where the task is told, no two tasks share a class."""
  return f"{task}/{label}" if setting == "task" else str(label)


class ArrayCourse(Course):
  job: ArrayJob
  head = READOUT

  def __init__(self, run: Run, sequence: TaskSequence, mesh: Mesh | None) -> None:
    self.setting = setting = sequence.setting or "class"
    if any(task.noise is not None for task in sequence.named.values()):
      raise UserError("The arrays of a sequence need their labels. Drop data.denoising.")
    pools = {name: array_pools(task) for name, task in sequence.named.items()}
    _require_split(sequence, lambda name: sequence.split in pools[name])
    if len(shapes := {own["train"].input_shape for own in pools.values()}) > 1:
      raise UserError(f"The examples of every task must have one shape, not {listing(shapes)}.")

    def named(name: str, split: str) -> Any:
      labels = np.array([own_label(name, each, setting) for each in pools[name][split].labels])
      return dataclasses.replace(pools[name][split], labels=labels)

    trained, self._held_out = (
      [named(n, split) for n in pools] for split in ("train", sequence.split)
    )
    train, held_out = (
      (np.concatenate([pool.inputs for pool in own]), np.concatenate([pool.labels for pool in own]))
      for own in (trained, self._held_out)
    )
    self.job = ArrayJob(dataclasses.replace(run, data=labelled_arrays(train, held_out)), mesh)
    self.classes = np.split(
      self.job.classes, np.cumsum([len(pool.labels) for pool in trained])[:-1]
    )

  def batch(self, examples: np.ndarray, rng: Any, task: int, rows: np.ndarray | None) -> Batch:
    return self.job.batch_of(examples, rows)

  def contents(self) -> tuple[Any, Any]:
    return self.job.contents()

  def outputs(self, params: Params, batch: Batch, context: Context, exact: bool = False) -> Outputs:
    base = self.job.blueprint.base(self.job.exact if exact else self.job.execution)
    features_ND = base.features(params, batch, context)
    logits_NC = base.readout(selectors.merge(params, context.frozen), features_ND)
    return Outputs(features_ND, logits_NC, batch["targets"], batch["weights"])

  def layers(self, params: Params, batch: Batch, context: Context) -> list[jax.Array]:
    network = cast(Backbone, self.job.blueprint.architecture).build(self.job.execution.dtype)
    weights = self.job.blueprint.weights(selectors.merge(params, context.frozen))
    _, sown = network.apply({"params": weights}, batch, None, None, mutable="intermediates")
    if not (layers := jax.tree.leaves(sown)):
      raise UserError("PODNet needs a network that sows its layers as intermediates.")
    return [_pooled(each**2) for each in layers]

  def held_out(self, task: int) -> Sequence[Batch]:
    inputs, targets = self.job.scored(self._held_out[task])
    parts = np.split(np.arange(len(targets)), range(_SCORED_ARRAYS, len(targets), _SCORED_ARRAYS))
    batches = (make_batch(inputs, own, 1, targets=targets[own]) for own in parts)
    return [jax.tree.map(lambda x: placing.pad_to(x, (_SCORED_ARRAYS,)), own) for own in batches]


class TextCourse(Course):
  """Tasks with labels share one classifier, unless the run asks for their answers to be written."""

  job: TextJob

  def __init__(self, run: Run, sequence: TaskSequence, mesh: Mesh | None, origin: Any) -> None:
    tasks = [dataclasses.replace(task, name=name) for name, task in sequence.named.items()]
    tasks = list(map(views.tested, tasks)) if sequence.split == "test" else tasks
    by_name = {task.name: task for task in tasks}
    _require_split(sequence, lambda name: bool(by_name[name].source("validation")))
    if lacking := [task.name for task in tasks if not task.source("train")]:
      raise UserError(f"Every task of a sequence needs a train split: {listing(lacking)}.")
    if run.head not in (None, "classify", posing.GENERATE):
      raise UserError(f"A sequence's head is 'classify' or 'generate', not {run.head!r}.")
    posed = [dataclasses.replace(task, **task.for_heads) for task in tasks]
    have_labels = all(task.labels and task.head in (None, "classify") for task in posed)
    if run.head == "classify" and not have_labels:
      raise UserError("A sequence's classifier needs tasks that each have a closed set of labels.")
    self._tasks = posed if have_labels and run.head != posing.GENERATE else tasks
    if self._tasks is posed:
      self._classify(run, sequence, mesh, origin)
    else:
      self._write(run, sequence, mesh, origin)
    lengths = [split.every_length() for split in self._splits]
    self._lengths, self._packers = np.concatenate(lengths), list[Packer]()

  def _classify(self, run: Run, sequence: TaskSequence, mesh: Mesh | None, origin: Any) -> None:
    self.setting, self.head = sequence.setting or "class", "classifier"
    if posing.is_users_loss(run):
      raise UserError("A sequence's classifier has its own loss. Drop Run.loss.")
    if len({task.template.prefix for task in self._tasks}) > 1:
      raise UserError("The tasks share a classifier, so they must share a prefix. Drop theirs.")
    if self.setting != "task" and len({len(t.template.fields) or 1 for t in self._tasks}) > 1:
      raise UserError("These tasks differ in their number of inputs. Use the setting 'task'.")
    self._tasks = [self._with_own_labels(task) for task in self._tasks]
    alike = [dataclasses.replace(task, template=self._tasks[0].template) for task in self._tasks]
    whole = dataclasses.replace(views.joined(alike), metrics=(), grouped=False)
    self.job = TextJob(dataclasses.replace(run, data=whole, head="classify"), mesh, origin)
    self._splits = list(self.job.batches.splits.values())
    stored = iter(self._splits[0].stored)
    shards = (itertools.islice(stored, len(task.source("train"))) for task in self._tasks)
    self.classes = [np.hstack([each.tokens().targets.values for each in own]) for own in shards]

  def _write(self, run: Run, sequence: TaskSequence, mesh: Mesh | None, origin: Any) -> None:
    self.setting = sequence.setting or "task"
    asked = {(task.template, frozenset(task.labels or ())) for task in self._tasks}
    if self.setting == "class" or (self.setting == "domain" and len(asked) > 1):
      raise UserError(
        "A model that writes is told each task by its prefix and its labels. Use the setting "
        "'task', or tasks with labels and the head 'classify'."
      )
    plain = dataclasses.replace(run, data=Mixture(self._tasks), head=posing.GENERATE)
    self.job = TextJob(plain, mesh, origin)
    self._splits = list(self.job.batches.splits.values())
    self.classes = [np.zeros(split.size, int) for split in self._splits]
    self.metric = "accuracy" if all(task.labels or task.ranks for task in self._tasks) else "loss"

  def _with_own_labels(self, task: Task) -> Task:
    task = dataclasses.replace(task, for_heads={})
    if any(shard.noisy for shard in task.source("train")):
      raise UserError(f"{task.name} is drawn anew each epoch, which a sequence cannot do yet.")
    return views.renamed(task, functools.partial(own_label, task.name, setting=self.setting))

  def plan(self, first_batches: Callable[[int], Sequence[np.ndarray]]) -> int:
    rows, rng = self.job.run.rows, np.random.default_rng(0)
    for task in range(len(self.classes)):
      batches = [self._examples(own, rng) for own in first_batches(task)]
      self._packers.append(Packer.plan(batches, rows=rows, row_multiple=self.job.microbatches))
      rows = self._packers[0].rows
    return self._packers[0].rows

  def usage_for(self, task: int) -> Usage:
    template = self.job.usage.template and self._tasks[task].template
    return dataclasses.replace(self.job.usage, template=template)

  def shuffle(self, examples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return examples[balanced_order(self._lengths[examples], rng)]

  def batch(self, examples: np.ndarray, rng: Any, task: int, rows: np.ndarray | None) -> Batch:
    return self.job.fitted(self._packers[task].pack(self._examples(examples, rng), 1, rows)[0])

  def one_a_row(self, examples: np.ndarray, rng: np.random.Generator) -> Batch:
    own = self._examples(examples, rng)
    widths = tuple(_rounded(side.lengths.max()) for side in own)
    return with_slots(Packer(own.size, (widths,))(own))  # type: ignore[arg-type]

  def contents(self) -> tuple[Any, Any]:
    return self.job.contents()

  def outputs(self, params: Params, batch: Batch, context: Context, exact: bool = False) -> Outputs:
    network, weights = self._network(params, context, exact)
    hidden_BLD = network.hidden_for(weights, batch, context.key)
    weights_BL = (batch["target_segments"] > 0).astype(hidden_BLD.dtype)
    return Outputs(
      hidden_BLD, network.logits_from(weights, hidden_BLD), batch["targets"], weights_BL
    )

  def layers(self, params: Params, batch: Batch, context: Context) -> list[jax.Array]:
    network, weights = self._network(params, context, False)
    own_BM, wanted_BL = batch["input_segments"], batch["target_segments"]
    states = network.for_rows_of(batch).run("every_layer", weights, batch["inputs"], own_BM)
    return [segments.means(each**2, wanted_BL, own_BM) for each in states[1:]]

  def held_out(self, task: int) -> Sequence[Batch]:
    return self._held_out[task]

  def score(self, params: Params, task: int) -> Mapping[str, float]:
    return self.job.evaluators[self._tasks[task].name](self.job.model(params, self.job.exact))

  @functools.cached_property
  def _held_out(self) -> list[list[Batch]]:
    """All in one shape."""
    format, shards = self.job.mixture.tasks[0].format, sharding.row_shards(self.job.mesh)
    assert format
    encoded = []
    for task in self._tasks:
      rows = [row for row in task.rows("validation") if format.truth(row)]
      rows = [rows[index] for index in sample(len(rows), self.job.run.eval_examples)]
      encoded.append(format.encode(rows, self.job.origin.tokenizer).examples)
    groups = []
    for own in encoded:
      count = min(math.ceil(len(own.inputs.values) / (_SCORED_TOKENS * shards)), own.size)
      groups.append([own.take(np.arange(start, own.size, count)) for start in range(count)])
    packer = Packer.plan([*itertools.chain(*groups)][:512], row_multiple=shards, rungs=1)
    return [[self.job.fitted(packer(each)) for each in own] for own in groups]

  def _examples(self, examples: np.ndarray, rng: np.random.Generator) -> Examples:
    if len(self._splits) == 1:
      return self._splits[0].take(examples)
    tasks = self.task_of(examples)
    places = examples - self.starts[tasks]
    return gather(tasks, lambda task, own: self._splits[task].take(places[own], rng))

  def _network(self, params: Params, context: Context, exact: bool) -> tuple[Any, Params]:
    job = self.job
    network = build_network(job.origin.architecture, job.exact if exact else job.execution)
    return network, job.blueprint.weights(selectors.merge(params, context.frozen))


class EpisodeCourse(Course):
  """An example is one of a task's first 65,536 episodes."""

  job: MetaJob
  has_outputs = False

  def __init__(
    self, run: Run, sequence: TaskSequence, mesh: Mesh | None, origin: Origin | None
  ) -> None:
    self.setting = sequence.setting or "domain"
    if self.setting == "class":
      raise UserError("Each episode has classes of its own. Use the setting 'domain' or 'task'.")
    self.job = job = MetaJob(dataclasses.replace(run, data=sequence.first), mesh, origin)
    layout = Layout(job.tokenizer, job.lengths, job.method.row_multiple)
    trained, held_out = (
      {name: task.open(split, layout) for name, task in sequence.named.items()}
      for split in ("train", sequence.split)
    )
    _require_split(sequence, lambda name: held_out[name] is not None)
    self._trained, self._held_out = list(trained.values()), list(held_out.values())
    specs = [each and dataclasses.replace(each.spec, classes=()) for each in self._trained]
    if specs.count(specs[0]) < len(specs):
      raise UserError("The tasks of a sequence must have episodes of one shape, and train splits.")
    self.classes = [np.zeros(_EPISODES_A_TASK, int)] * len(specs)
    self.metric = "loss" if job.sampler.spec.kind == VALUES else "accuracy"

  def steps_for(self, examples: float) -> int:
    return self.job.steps

  def batch(self, examples: np.ndarray, rng: Any, task: int, rows: np.ndarray | None) -> Batch:
    rows = np.arange(len(examples)) if rows is None else rows
    real = examples[rows[rows < len(examples)]]
    own = (real if len(real) else examples[:1]).tolist()  # a host may have only padding
    drawn = [self._trained[each // _EPISODES_A_TASK](self.job.run.seed, each) for each in own]
    episodes = self._trained[task].stacked(drawn)
    return jax.tree.map(lambda array: placing.pad_to(array[: len(real)], rows.shape), episodes)

  def contents(self) -> tuple[Any, Any]:
    trained, held_out = ([each.content for each in own] for own in (self._trained, self._held_out))
    return trained, digest(describe(held_out))

  def score(self, params: Params, task: int) -> Mapping[str, float]:
    count = self.job.run.eval_examples or DEFAULT_EPISODES
    return self.job.model(params, self.job.exact).evaluate(self._held_out[task], count=count)


def _require_split(sequence: TaskSequence, has_it: Callable[[str], bool]) -> None:
  if lacking := [name for name in sequence.named if not has_it(name)]:
    raise UserError(
      f"Every task of a sequence is scored after each, and {listing(lacking)} has no "
      f"{sequence.split} split. Give it one."
    )


def _pooled(x: jax.Array) -> jax.Array:
  """[N, ..., D] summed over each axis between in turn, and laid end to end."""
  sums = [x.sum(axis) for axis in range(1, x.ndim - 1)] or [x]
  return jnp.hstack([each.reshape(len(x), -1) for each in sums])


def _rounded(width: int) -> int:
  """To few shapes."""
  return int(width + -width % 16) if width > 1 else 1
