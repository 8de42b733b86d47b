import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly():
  """These programs are tiny, and nearly all their time would go to optimising them."""
  jax.config.update("jax_disable_most_optimizations", True)
  yield
  jax.config.update("jax_disable_most_optimizations", False)
