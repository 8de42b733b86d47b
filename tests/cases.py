import pytest


def slow_except(cases, *quick):
  """Parameters for a test. The first of each case's values names it."""
  cases = [case if isinstance(case, tuple) else (case,) for case in cases]
  assert set(quick) <= {case[0] for case in cases}
  return [pytest.param(*case, marks=[pytest.mark.slow] * (case[0] not in quick)) for case in cases]
