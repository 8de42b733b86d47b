"""How fast a network adapts to a new sine wave, after MAML or plain pre-training: `run.py OUT`."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

import tlx
from tlx import data

FIVE_SHOTS, EPISODES, STEPS = data.Sinusoids(shots=5, queries=100), 2000, 10
RATES = (0.001, 0.003, 0.01, 0.02)
PUBLISHED = {1: 0.67, 5: 0.38, 10: 0.35}


def at_rate(model, rate):
  method = model.method
  method = dataclasses.replace(method, inner=dataclasses.replace(method.inner, rate=rate))
  return dataclasses.replace(model, blueprint=dataclasses.replace(model.blueprint, method=method))


def best_maml(out):
  """By the worst ratio of its validation errors to the published ones."""
  models, ratios = {}, {}
  for rate in RATES[:3]:
    run = tlx.train("runs/sinusoid.gin", out / f"maml {rate}", [f"InnerLoop.rate = {rate}"])
    models[rate] = tlx.load(run)
    scores = models[rate].evaluate(FIVE_SHOTS, count=EPISODES)
    errors = [round(scores[f"step_{step}/loss"], 3) for step in PUBLISHED]
    ratios[rate] = max(np.divide(errors, list(PUBLISHED.values())))
    print(f"Validation errors at an inner rate of {rate}: {errors}")
  rate = min(ratios, key=ratios.get)
  return {f"MAML, rate {rate}": models[rate]}


def main(out):
  # With no inner steps, the outer loop is plain training on all waves at once.
  plain = tlx.load(
    tlx.train("runs/sinusoid.gin", out / "plain", ["InnerLoop.steps = 0"], steps=10000)
  )
  losses = {rate: at_rate(plain, rate).evaluate(FIVE_SHOTS)["loss"] for rate in RATES}
  rate = min(RATES, key=lambda rate: np.nan_to_num(losses[rate], nan=np.inf))
  models = best_maml(out) | {f"Pre-training, rate {rate}": at_rate(plain, rate)}

  figure, table = Figure(figsize=(9, 3.5), layout="constrained"), []
  curves, wave = figure.subplots(1, 2)
  support, query = (FIVE_SHOTS.open("test")(0, 0)[side] for side in ("support", "query"))
  x, y = (query[name][query["inputs"][:, 0].argsort()] for name in ("inputs", "targets"))
  wave.plot(x, y, "k:", support["inputs"], support["targets"], "ko")
  for name, model in models.items():
    scores = model.evaluate(FIVE_SHOTS, "test", EPISODES)
    errors, intervals = (
      [scores[f"step_{step}/loss{suffix}"] for step in range(STEPS + 1)]
      for suffix in ("", "_interval")
    )
    table.append([name, *(f"{errors[step]:.3f} ± {intervals[step]:.3f}" for step in PUBLISHED)])
    curves.errorbar(range(STEPS + 1), errors, intervals, label=name)
    wave.plot(x, model.adapt(support["inputs"], support["targets"]).predict(x))
  print(tabulate(table, ["", "1 step", "5 steps", "10 steps"], tablefmt="github"))
  curves.set(xlabel="Steps on 5 points", ylabel="Mean squared error", ylim=0)
  curves.legend(frameon=False)
  wave.set(title="The first test wave, after 10 steps")
  figure.savefig(Path(__file__).with_name("adaptation.png"), dpi=100)


if __name__ == "__main__":
  main(Path(sys.argv[1]))
