"""What share of a sweep's time goes to anything but training and scoring.

Takes the arguments of `tlx sweep`. Give it a new --out, and for a cold start a new TLX_CACHE_DIR.
"""

import functools
import sys
import time

BEGAN = time.time()
COMPILING, WORKING = [], []


def timed(function):
  @functools.wraps(function)
  def call(*args, **kwargs):
    began = time.time()
    try:
      return function(*args, **kwargs)
    finally:
      WORKING.append((began, time.time()))

  return call


def covered(spans):
  """Seconds in at least one span. Traces lie within each other."""
  total, reached = 0.0, 0.0
  for start, end in sorted(spans):
    total, reached = total + max(end - max(start, reached), 0), max(end, reached)
  return total


if __name__ == "__main__":
  import jax

  from tlx import cli
  from tlx.runs.text_job import TextJob
  from tlx.training.stepper import Stepper

  jax.monitoring.register_event_time_span_listener(
    lambda event, *span, **_: COMPILING.append(span) if "/compile/" in event else None
  )
  Stepper.advance, TextJob.score = timed(Stepper.advance), timed(TextJob.score)
  cli.main(["sweep", *sys.argv[1:]])
  total, compiling = time.time() - BEGAN, covered(COMPILING)
  working = covered(WORKING + COMPILING) - compiling
  print(
    f"{total:.0f} s: training and scoring {working / total:.1%}, tracing and compiling "
    f"{compiling / total:.1%}, start-up and saving {1 - (working + compiling) / total:.1%}"
  )
