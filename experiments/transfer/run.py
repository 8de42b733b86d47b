"""Transfer across tasks, domains and languages. Finished runs are not repeated."""

import argparse
import dataclasses
import json
import os
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegressionCV
from tabulate import tabulate

import tlx
from tlx import corpora, data, models, training
from tlx.runs import Run
from tlx.studies.estimates import mean_of

ENCODER, T5 = "sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"
MULTILINGUAL = "FacebookAI/xlm-roberta-base"
SMALL_RUNS = {"mean_pooled": True, "frozen": "*embedding/*", "batch_size": 16}


def results(run, folder):
  if not (folder / "results.json").exists():
    tlx.train(run, folder, keep_checkpoints=1)
  return json.loads((folder / "results.json").read_text())


def shown(values):
  mean, interval = mean_of(values)
  return f"{mean:.3f}" + (f" ± {interval:.3f}" if interval is not None else "")


def glue(out, seeds):
  sizes = {"steps": 60, "input_length": 64, "eval_examples": 300, "learning_rate": 2e-4}
  tasks = ["sst2", "mrpc", "stsb", "qqp_subset"]
  return tlx.transfer(ENCODER, task=tasks, how="with", out=out, seeds=seeds, **sizes, **SMALL_RUNS)


def amazon(out, seeds):
  sizes = {"steps": 60, "input_length": 64, "learning_rate": 2e-4}
  return tlx.transfer(ENCODER, task="amazon", out=out, seeds=seeds, **sizes, **SMALL_RUNS)


def adapted(out, seeds):
  """From books to kitchen goods, the widest gap."""
  options = {"task": ["amazon_books", "amazon_kitchen"], "source": "amazon_books", "seeds": seeds}
  sizes = {"steps": 60, "adapt_steps": 60, "batch_size": 16, "input_length": 64}
  return tlx.transfer(T5, out=out, **options, **sizes)


def denoising(out, seeds):
  """Means over the twelve pairs of different domains, and over the four of the same."""
  domains = data.builtins("amazon")
  every, network = data.joined(domains), models.Perceptron((500,))
  words = [data.bag_of_words(each, vocabulary=every) for each in domains]
  held_out = [each.read("validation", None) for each in words]

  def matrix(predictors):
    return [
      [np.mean(predict(own.inputs) == own.labels) for own in held_out] for predict in predictors
    ]

  def plain(examples):
    pool = examples.read("train", None)
    fitted = LogisticRegressionCV(Cs=5, cv=3).fit(csr_array(pool.inputs > 0), pool.labels)
    return lambda inputs: fitted.predict(inputs > 0)

  def learnt(examples, start, folder):
    results(
      Run(examples, str(start), network=network, frozen_features=training.LinearFit()), folder
    )
    return tlx.load(folder).predict

  found = {"Bag of words": [matrix(map(plain, words))], "Denoiser's features": []}
  for seed in range(seeds):
    unlabelled = data.denoising(data.bag_of_words(every))
    run = Run(unlabelled, network=network, epochs=15, batch_size=128, learning_rate=1e-3, seed=seed)
    results(run, start := out / f"features-{seed}")
    fitted = (learnt(own, start, out / f"{n}-{seed}") for n, own in enumerate(words))
    found["Denoiser's features"].append(matrix(fitted))
  is_same = np.eye(4, dtype=bool)
  rows = [
    [name, *(shown([np.array(own)[cells].mean() for own in runs]) for cells in (is_same, ~is_same))]
    for name, runs in found.items()
  ]
  return tabulate(rows, ["", "same domain", "other domains"], "github", disable_numparse=True)


def sib200(out, seeds):
  english, *others = map(data.tested, data.builtins("sib200"))
  mixture = data.Mixture([english, *map(data.held_out, others)])
  run = Run(mixture, MULTILINGUAL, epochs=3, learning_rate=5e-5, **SMALL_RUNS)
  found = [results(dataclasses.replace(run, seed=s), out / str(s)) for s in range(seeds)]
  cells = {t.name: [shown([own[f"{t.name}/accuracy"] for own in found])] for t in mixture.tasks}
  return tabulate(cells, "keys", "github", disable_numparse=True)


def parent_and_child(out, seeds):
  stems = [Path(os.environ["TLX_DATA_DIR"], "multi30k", s) for s in ("train", "test_2016_flickr")]
  german, czech = data.parallel("de-en", *stems), data.few(data.parallel("cs-en", *stems), 2000)
  shape = models.T5(4000, 128, 512, 4, 32, 2, 2, tie_head=False, scale_output=False)
  vocabulary = corpora.cached_vocab(czech, 2500, sentinels=0)
  parent = Run(german, corpora.cached_vocab(german, 4000, sentinels=0), architecture=shape)
  parent = dataclasses.replace(parent, steps=2000, learning_rate=0.03, eval_examples=500)
  rows = {"German parent": [results(parent, out / "parent")["bleu"]]}
  child = dataclasses.replace(parent, data=czech, steps=600)
  remapped = {"model": str(out / "parent"), "architecture": None, "vocabulary": vocabulary}
  for name, changes in {
    "From scratch": {
      "model": vocabulary,
      "architecture": dataclasses.replace(shape, vocab_size=2500),
    },
    "Parent's vocabulary": remapped | {"vocabulary": None},
    "Remapped": remapped,
    "Remapped, decoder frozen": remapped | {"frozen": "decoder/*"},
  }.items():
    runs = (dataclasses.replace(child, seed=seed, **changes) for seed in range(seeds))
    rows[name] = [results(run, out / f"{name}-{run.seed}")["bleu"] for run in runs]
  cells = [[name, shown(own)] for name, own in rows.items()]
  return tabulate(cells, ["", "BLEU"], "github", disable_numparse=True)


def instructions(out, seeds):
  tasks = data.instruction_tasks(["sentiment", "topic"])
  held_out = [task for task in tasks if task.name in ("amazon_kitchen", "sib200_en")]
  trained = [data.views.only_trained(task) for task in tasks if task.source("train")]
  mixture = data.Mixture([*trained, *held_out], lambda sizes: data.proportional(sizes, cap=3000))
  run = Run(mixture, T5, steps=200, batch_size=16, input_length=64, eval_examples=60)
  before = tlx.eval(tlx.load(T5, input_length=64), task=data.Mixture(held_out), examples=60)
  after = [results(dataclasses.replace(run, seed=s), out / str(s)) for s in range(seeds)]
  names = [name for name in before if name.endswith("accuracy")]
  rows = [[name, f"{before[name]:.3f}", shown([own[name] for own in after])] for name in names]
  return tabulate(rows, ["", "before", "after"], "github", disable_numparse=True)


STUDIES = [glue, amazon, adapted, denoising, sib200, parent_and_child, instructions]

if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("studies", nargs="*", default=[each.__name__ for each in STUDIES])
  parser.add_argument("--seeds", type=int, default=3)
  args = parser.parse_args()
  for name in args.studies:
    print(name, globals()[name](args.out / name, args.seeds), sep="\n\n", flush=True)
