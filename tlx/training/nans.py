"""Finds where numbers stop being finite."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import optax

_FRAMEWORKS = tuple(str(Path(module.__file__ or "").parent) for module in (jax, flax, optax))


@jax.jit
def _are_finite(tree: Any) -> Any:
  return jax.tree.map(lambda leaf: jnp.isfinite(leaf).all(), tree)


def first_non_finite(tree: Any) -> str | None:
  """The path of the first leaf that holds a NaN or an infinity."""
  for path, finite in jax.tree.leaves_with_path(jax.device_get(_are_finite(tree))):
    if not finite:
      return jax.tree_util.keystr(path, simple=True, separator="/")
  return None


def explain(step: Callable[[], None], state: Any) -> str:
  """Repeats a failed step one operation at a time, and names the first that gives a NaN."""
  if leaf := first_non_finite(state):
    return f"{leaf} was not finite before the step."
  for check in (jax.debug_nans, jax.debug_infs):
    try:
      with jax.disable_jit(), check(True):
        step()
    except FloatingPointError as error:
      # JAX attaches the forward pass's stack to an error in the backward pass.
      frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
      own = [frame for frame in frames if not frame.filename.startswith(_FRAMEWORKS)]
      place = own[-1] if own else frames[-1]
      cause = str(error).splitlines()[0].rstrip(".")
      where = f"{place.filename}:{place.lineno} in {place.name}"
      return f"It began with an {cause}, at {where}: {place.line}"
  return "It is finite when run one operation at a time, so it is at the edge of overflow."
