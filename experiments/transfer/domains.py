"""From one domain of Amazon reviews to another."""

import numpy as np
from common import ENCODER, SMALL_RUNS, T5, results, shown, table
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegressionCV

import tlx
from tlx import data, models, training
from tlx.runs import Run


def amazon(out, seeds):
  sizes = {"steps": 60, "input_length": 64, "learning_rate": 2e-4}
  return tlx.transfer(ENCODER, task="amazon", out=out, seeds=seeds, **sizes, **SMALL_RUNS)


def adapted(out, seeds):
  """From books to kitchen goods."""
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
    classifier = LogisticRegressionCV(alphas=5, cv=3, scoring="accuracy")
    fitted = classifier.fit(csr_array(pool.inputs > 0), pool.labels)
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
  return table(rows, ["", "same domain", "other domains"])
