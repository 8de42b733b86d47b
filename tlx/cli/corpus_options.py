"""The options of the commands that prepare text for pre-training."""

import argparse

from tlx.cli.arguments import Command


def add_commands(command: Command) -> None:
  vocab = command("vocab", "train a vocabulary with sentinels, for a model made from scratch")
  _add_files(vocab, "text files or tables")
  vocab.add_argument(
    "--size", type=int, required=True, metavar="N", help="with special tokens and sentinels"
  )
  vocab.add_argument("--kind", choices=["sentencepiece", "bpe"], help="sentencepiece by default")
  vocab.add_argument("--sentinels", type=int, metavar="N", help="100 by default")
  vocab.add_argument(
    "--sample", type=int, metavar="N", help="the most characters to learn from (50,000,000)"
  )
  vocab.add_argument("--seed", type=int, metavar="N", help="of that sample")


def _add_files(parser: argparse.ArgumentParser, kinds: str) -> None:
  parser.add_argument("files", nargs="+", metavar="FILE", help=f"{kinds}, plain or gzipped")
  parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
  parser.add_argument("--column", metavar="COL", help="the text's column in a table (text)")
