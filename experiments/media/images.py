"""CIFAR-10 and CIFAR-FS."""

import dataclasses
import os
from pathlib import Path

import numpy as np

import tlx
from tlx import continual, data, meta, training, tuning
from tlx.runs import Run

DATA = Path(os.environ["TLX_DATA_DIR"])
WAYS = {
  "head": {"frozen_features": training.LinearFit()},
  "adapters": {"tuner": tuning.ResidualAdapter()},
  "full": {},
  "scratch": {"from_scratch": True},
}


def cifar10(args, classes=range(10)):
  def split(name):
    arrays = np.load(DATA / f"cifar10/{name}.npz")
    kept = np.concatenate([np.flatnonzero(arrays["labels"] == c)[: args.each] for c in classes])
    return arrays["images"][kept], arrays["class_names"][arrays["labels"][kept]]

  return data.labelled_arrays(split("train"), split("test"))


def train(args, name, examples, model, **settings):
  if not {"frozen_features", "steps"} & settings.keys():
    settings["epochs"] = args.epochs
  run = Run(examples, str(model), image_size=args.image_size, checkpoint_every=5000, **settings)
  return tlx.train(run, args.out / name)


def classify(args, name):
  _, model, way = name.split("/")
  return train(args, name, cifar10(args), getattr(args, model), **WAYS[way]).metrics


def layers(args, name):
  """Yosinski et al. 2014: task B's network, with its first quarters copied from A's or B's own.

  They stay frozen, and the rest starts at random. A is the vehicles, and B the animals.
  """
  _, source, quarters = name.split("/")
  tasks = {"A": cifar10(args, [0, 1, 8, 9]), "B": cifar10(args, range(2, 8))}
  base = tlx.load(
    train(args, f"layers/{source}-base", tasks[source], args.resnet, from_scratch=True)
  )
  fresh = tlx.load(
    Run(tasks["B"], args.resnet, from_scratch=True, seed=1, image_size=args.image_size)
  )
  blocks = sum(base.blueprint.architecture.depths[: int(quarters)])
  copied = {f"layer_{n}": base.params["encoder"][f"layer_{n}"] for n in range(blocks)}
  parts = {"embedding": base.params["embedding"], "encoder": fresh.params["encoder"] | copied}
  if not (start := args.out / f"{name}-start").exists():
    tlx.export(dataclasses.replace(fresh, params=fresh.params | parts), start)
  frozen = ["embedding/*", *(f"encoder/{block}/*" for block in copied)]
  settings = {"frozen": frozen, "train_statistics": True, "learning_rate": 1e-3}
  return train(args, name, tasks["B"], start, **settings).metrics


def few_shot(args, name):
  """5-way 1-shot on the 20 test classes, before and after meta-training residual adapters."""
  arrays = np.load(DATA / "cifar_fs/cifar_fs.npz")
  split_N, names_N = (arrays[key][arrays["labels"]] for key in ("class_split", "class_names"))
  splits = [
    (arrays["images"][split_N == s], names_N[split_N == s]) for s in ("train", "val", "test")
  ]
  episodes = data.FewShot(data.labelled_arrays(splits[0], None, splits[2]), queries=3)
  settings = {"method": meta.ProtoNet(), "tuner": tuning.ResidualAdapter(), "batch_size": 1}
  before = tlx.load(Run(episodes, args.resnet, image_size=args.image_size, **settings))
  after = tlx.load(
    train(args, name, episodes, args.resnet, steps=int(60 * args.epochs), **settings)
  )
  return {
    f"{when}/{metric}": score
    for when, model in (("before", before), ("after", after))
    for metric, score in model.evaluate(episodes, "test", count=int(60 * args.epochs)).items()
    if metric.startswith("accuracy")
  }


def in_sequence(args, name):
  """CIFAR-10 two classes at a time, with no task told."""
  tuner = tuning.PromptPool() if name.endswith("l2p") else tuning.Prompt()
  tasks = data.TaskSequence(data.by_classes(cifar10(args)))
  settings = {"tuner": tuner, "continual": continual.OwnClasses(), "learning_rate": 1e-2}
  settings |= {"batch_size": 16, "eval_examples": args.scored}
  return train(args, name, tasks, args.vit, **settings).metrics


CELLS = dict.fromkeys(["cifar10/vit/head", *(f"cifar10/resnet/{way}" for way in WAYS)], classify)
CELLS |= dict.fromkeys((f"layers/{source}/{n}" for source in "AB" for n in range(4)), layers)
CELLS |= {"cifar_fs/protonet": few_shot} | dict.fromkeys(("split/l2p", "split/prompt"), in_sequence)
