"""The `tlx` command: results go to standard output, and all else to standard error."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tlx.cli.options import make_parser
from tlx.core.errors import RunError, UserError


def main(argv: Sequence[str] | None = None) -> None:
  options = vars(make_parser().parse_args(argv))
  os.environ.setdefault("HF_HUB_VERBOSITY", "error")
  try:
    _run(options.pop("command"), options)
  except (UserError, RunError) as error:
    print(f"tlx: error: {error}", file=sys.stderr)
    sys.exit(2 if isinstance(error, UserError) else 1)
  except KeyboardInterrupt:
    sys.exit(130)
  except BrokenPipeError:  # the reader, such as `head`, has had enough
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(141)


def _run(command: str, options: dict[str, Any]) -> None:
  from tlx import api

  if "module" in options:
    sys.path.append(str(Path.cwd()))
  if command in ("predict", "eval", "export"):
    names = {"dtype", "mesh", "input_length", "base", "module"} & options.keys()
    loading = {name: options.pop(name) for name in names}
    if "task" in options and "module" in loading:
      options["module"] = loading["module"]
    options["model"] = api.load(options["model"], **loading)
  match command:
    case "predict":
      sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
      for row in api.predict_file(**options):
        print(json.dumps(row, ensure_ascii=False))
    case "eval":
      print(json.dumps(api.eval(**options)))
    case "inspect":
      print(api.inspect(**options))
    case "export":
      api.export(**options)
    case _:
      print(json.dumps(getattr(api, command.replace("-", "_"))(**options).metrics))
