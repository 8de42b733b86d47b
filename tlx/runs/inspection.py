"""What a run would train on, shown without training."""

import collections
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from tlx.core import selectors
from tlx.data.packing import real_tokens
from tlx.runs.text_job import TextJob


@dataclass(frozen=True)
class TaskFacts:
  examples: int
  example_share: float
  token_share: float  # measured on the first batches
  epochs: float
  truncated: int
  unknown_share: float
  samples: list[tuple[str, str]]  # decoded inputs and targets, as the model gets them


@dataclass(frozen=True, repr=False)
class Inspection:
  weights: str
  parameters: dict[str, int]  # of each top-level part
  trained_parameters: int
  steps: int
  batch_size: int
  shapes: list[tuple[int, int, int]]  # rows, input width and target width
  fill: float  # the share of a batch that is not padding
  tasks: dict[str, TaskFacts]

  def __repr__(self) -> str:
    parts = ", ".join(f"{name} {count:,}" for name, count in self.parameters.items())
    shapes = ", ".join(f"{rows} × ({inputs} → {targets})" for rows, inputs, targets in self.shapes)
    table = tabulate(
      [
        (name, t.examples, t.example_share, t.token_share, t.epochs, t.truncated, t.unknown_share)
        for name, t in self.tasks.items()
      ],
      ["task", "examples", "of examples", "of tokens", "epochs", "cut short", "unknown tokens"],
      floatfmt=["", "", ".1%", ".1%", ".3g", "", ".2%"],
      intfmt=",",
    )
    lines = [
      f"Weights: {self.weights}",
      f"Parameters: {sum(self.parameters.values()):,} ({parts}); {self.trained_parameters:,} train",
      f"Steps: {self.steps:,} of {self.batch_size} examples",
      f"Batch shapes: {shapes}; {self.fill:.0%} full",
      "",
      table,
    ]
    for name, task in self.tasks.items():
      for text, target in task.samples:
        lines += ["", f"[{name}] input:  {text}", f"[{name}] target: {target}"]
    return "\n".join(lines)


def inspect(job: TextJob, examples: int = 2) -> Inspection:
  batches, tokenizer = job.batches, job.origin.tokenizer
  tokens: collections.Counter[str] = collections.Counter()
  real = room = 0
  for step in batches.planning_steps:
    for name, part in batches.examples_by_task(step).items():
      tokens[name] += len(part.inputs.values) + len(part.targets.values)
    batch = batches(step)
    real, room = real + real_tokens(batch), room + batch["inputs"].size + batch["targets"].size

  tasks = {}
  for name, split in batches.splits.items():
    shown = split.shuffled(0, max(examples, 1)).take(np.arange(examples))
    texts = [tokenizer.decode(side, special_tokens=True) for side in shown]
    tasks[name] = TaskFacts(
      examples=split.size,
      example_share=batches.shares[name],
      token_share=tokens[name] / tokens.total(),
      epochs=job.steps * batches.batch_size * batches.shares[name] / split.size,
      truncated=split.truncated,
      unknown_share=split.unknown_share,
      samples=list(zip(*texts, strict=True)),
    )
  return Inspection(
    weights=job.origin.name,
    parameters={name: selectors.count(part) for name, part in job.abstract_params.items()},
    trained_parameters=selectors.count(job.abstract_state.trainable),
    steps=job.steps,
    batch_size=batches.batch_size,
    shapes=[(batches.packer.rows, *widths) for widths in batches.packer.ladder],
    fill=real / room,
    tasks=tasks,
  )
