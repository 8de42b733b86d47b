"""Prints `api.md`, from the signatures and docstrings of what the packages export."""

import importlib
import inspect
import re

PACKAGES = """
  data models objectives tuning meta continual multitask rl training inference studies vectors
""".split()  # noqa: SIM905
HEAD = """# API reference

`python docs/write_api.py > docs/api.md` writes this page. [Python](python.md) introduces the
functions, and [Configuration](configuration.md#settings-of-run) has the settings of `runs.Run`. In
gin, a parameter is bound as `package.name.parameter`.
"""


def call_of(name, thing):
  """Without annotations, and with `...` for a default that is no plain value."""

  def shown(parameter):
    default = parameter.default
    is_plain = default is parameter.empty or not re.search(r"<|\w\(", repr(default))
    return parameter.replace(annotation=parameter.empty, default=default if is_plain else ...)

  parameters = map(shown, inspect.signature(thing).parameters.values())
  return f"{name}{inspect.Signature(list(parameters))}".replace("Ellipsis", "...")


def prose_of(name, thing):
  """Its own docstring, without examples. A dataclass that has none is given its signature."""
  text = inspect.cleandoc(thing.__doc__ or "").partition(">>>")[0].strip()
  return "" if text.startswith(f"{name}(") else text


def exports(package):
  module = importlib.import_module(package)
  named = ((name, getattr(module, name)) for name in sorted(module.__all__))
  return [(name, x) for name, x in named if getattr(x, "__module__", "").startswith("tlx.")]


def page():
  parts = [HEAD, "## tlx\n"]
  for name, function in exports("tlx"):
    parts += [f"### {name}\n", f"`{call_of(name, function)}`\n", f"{prose_of(name, function)}\n"]
  for package in PACKAGES:
    rows = [f"## tlx.{package}\n", "| Call | What it is |", "|---|---|"]
    for name, thing in exports(f"tlx.{package}"):
      if callable(thing):
        summary = " ".join(prose_of(name, thing).split("\n\n")[0].split()).replace("|", r"\|")
        rows.append(f"| `{call_of(name, thing)}` | {summary} |")
    parts.append("\n".join(rows) + "\n")
  return "\n".join(parts)


if __name__ == "__main__":
  print(page(), end="")
