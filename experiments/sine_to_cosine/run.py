"""Does a network that has learnt a sine learn a cosine from fewer points? `python run.py`."""

from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy import stats
from tabulate import tabulate

from tlx import meta, models
from tlx.core.types import LossOutput, Mean

NETWORK = models.Perceptron((200, 200, 200)).build("float32")
SEEDS, PRETRAINING_STEPS, STEPS, RATES = 30, 1500, 1000, (0.0003, 0.001, 0.003)
VALIDATION_SEEDS = range(SEEDS, SEEDS + 5)


def points(wave, count, degrees):
  radians = np.radians(np.linspace(0, degrees, count, dtype=np.float32))[:, None]
  return {"inputs": radians, "targets": wave(radians)}


SINE, COSINE, HELD_OUT = points(np.sin, 200, 1080), points(np.cos, 20, 720), points(np.cos, 97, 720)


def predict(params, batch):
  features = NETWORK.apply({"params": params["body"]}, batch, None, None)
  return jnp.tanh(features @ params["output"] + params["offset"])


def loss(params, batch, context=None):
  errors = jnp.square(predict(params, batch) - batch["targets"])
  return LossOutput(Mean(errors, jnp.ones_like(errors)))


@jax.jit
def starts(seed):
  """Random weights, and the same after learning the sine."""
  body_key, output_key = jax.random.split(jax.random.key(seed))
  body = nn.unbox(NETWORK.init(body_key, SINE, None, None)["params"])
  output = jax.random.normal(output_key, (200, 1)) / 200
  scratch = {"body": body, "output": output, "offset": jnp.zeros(1)}
  return {
    "From scratch": scratch,
    "From the sine": meta.InnerLoop(PRETRAINING_STEPS, 0.001, optax.adam)(
      loss, scratch, SINE
    ).params,
  }


@partial(jax.jit, static_argnums=1)
def fine_tune(params, rate):
  """The last fit, and the error between the training points after each step."""
  params, errors = meta.InnerLoop(STEPS, rate, optax.adam)(
    loss, params, COSINE, observe=lambda params: loss(params, HELD_OUT).loss.value
  )
  return predict(params, HELD_OUT), errors


def main():
  tried, tested = ([starts(seed) for seed in seeds] for seeds in (VALIDATION_SEEDS, range(SEEDS)))
  figure, table, finals = Figure(figsize=(9, 3.5), layout="constrained"), [], []
  curves, fit = figure.subplots(1, 2)
  degrees = np.degrees(HELD_OUT["inputs"])
  fit.plot(
    degrees, HELD_OUT["targets"], "k:", np.degrees(COSINE["inputs"]), COSINE["targets"], "ko"
  )
  for name in tested[0]:
    rate = min(RATES, key=lambda rate: sum(fine_tune(each[name], rate)[1][-1] for each in tried))
    fits, errors = map(
      np.array, zip(*(fine_tune(each[name], rate) for each in tested), strict=True)
    )
    intervals = stats.sem(errors) * stats.t.ppf(0.975, SEEDS - 1)
    cells = [
      f"{errors[:, n - 1].mean():.3f} ± {intervals[n - 1]:.3f}" for n in (10, 100, 300, STEPS)
    ]
    table.append([name, rate, *cells])
    finals.append(errors[:, -1])
    steps, quartiles = np.arange(1, STEPS + 1), np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
    curves.loglog(steps, quartiles[1], label=name)
    curves.fill_between(steps, quartiles[0], quartiles[2], alpha=0.2)
    fit.plot(degrees, fits[0])
  print(tabulate(table, ["Start", "Rate", "10 steps", "100", "300", "1,000"], tablefmt="github"))
  print(f"{table[1][0]} ends lower in {np.sum(finals[1] < finals[0])} of {SEEDS} seeds.")
  curves.set(xlabel="Steps on the cosine", ylabel="Mean squared error (quartiles of seeds)")
  curves.legend(frameon=False)
  fit.set(title="The first seed's fits", xlabel="Degrees")
  figure.savefig(Path(__file__).with_name("transfer.png"), dpi=100)


if __name__ == "__main__":
  main()
