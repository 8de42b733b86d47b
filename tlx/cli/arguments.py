"""Arguments that commands in several files share."""

import argparse
from collections.abc import Callable

Command = Callable[[str, str], argparse.ArgumentParser]
"""Adds a command, given its name and its purpose."""


def add_hosts(parser: argparse.ArgumentParser) -> None:
  group = parser.add_argument_group("many hosts (not needed on Cloud TPU or Slurm)")
  group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
  group.add_argument("--processes", type=int, metavar="N", help="1 keeps this one by itself")
  group.add_argument("--process-id", type=int, metavar="I", help="from 0")


def add_bindings(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "-b", dest="bindings", action="append", metavar="BINDING", help="gin, like Run.dropout=0.2"
  )


def mesh(text: str) -> dict[str, int]:
  try:
    return {axis.strip(): int(size) for axis, size in (p.split("=") for p in text.split(","))}
  except ValueError:
    raise argparse.ArgumentTypeError(f"{text!r} is not like data=2,fsdp=2,model=2") from None
