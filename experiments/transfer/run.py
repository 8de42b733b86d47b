"""Transfer across tasks, domains and languages. Finished runs are not repeated."""

import argparse
from pathlib import Path

from domains import adapted, amazon, denoising
from languages import alignment, directions, ner, parent_and_child, sib200, xnli, xquad
from tasks import balances, glue, instructions

STUDIES = [glue, balances, instructions, amazon, adapted, denoising]
STUDIES += [sib200, xnli, ner, xquad, parent_and_child, directions, alignment]

if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("studies", nargs="*", default=[each.__name__ for each in STUDIES])
  parser.add_argument("--seeds", type=int, default=3)
  args = parser.parse_args()
  for name in args.studies:
    print(name, globals()[name](args.out / name, args.seeds), sep="\n\n", flush=True)
