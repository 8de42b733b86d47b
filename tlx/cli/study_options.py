"""The options of `tlx sweep` and `tlx report`."""

import argparse

from tlx.cli.arguments import Command, add_bindings, add_hosts, mesh


def add_commands(command: Command) -> None:
  sweep = command("sweep", "run each variant of a study, with each seed, on each task")
  sweep.add_argument("studies", nargs="+", metavar="STUDY.gin")
  sweep.add_argument("--out", metavar="DIR", help="which studies may share (out/studies)")
  add_scale(sweep)
  sweep.add_argument("--part", type=_part, metavar="I/N", help="this job's share, with I from 0")
  sweep.add_argument("--stage", metavar="NAME", help="run only this stage")
  sweep.add_argument("--only", action="append", metavar="VARIANT", help="leave the other variants")
  sweep.add_argument("--mesh", type=mesh, metavar="data=2,fsdp=2,model=2")
  add_bindings(sweep)
  add_hosts(sweep)

  report = command("report", "write a sweep's tables, and a page with its curves and settings")
  report.add_argument("folder", metavar="DIR", help="a sweep's --out")


def add_scale(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("--scale", metavar="NAME", help="includes scales/NAME.gin, beside the study")


def _part(text: str) -> tuple[int, int]:
  try:
    number, count = map(int, text.split("/"))
  except ValueError:
    raise argparse.ArgumentTypeError(f"{text!r} is not like 0/4") from None
  return number, count
