"""Times the embedding of pictures and clips in tlx and in `transformers`, on an idle machine.

Both read the files, in float32. The peer runs at each of several batch sizes, and its best counts.
The two take turns, and the table has the medians of the rounds.
Its clips are sorted by length and padded with no mask, which changes their vectors; tlx's do not.
"""

import argparse
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from compare import PEER_ALLOCATOR, ROOT, measure
from PIL import Image
from tabulate import tabulate

PEER = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/media_transformers.py"]
MODELS = {  # and how many files each reads
  "vit": ("google/vit-base-patch16-224", 32),
  "resnet": ("microsoft/resnet-50", 96),
  "wav2vec2": ("facebook/wav2vec2-base-960h", 120),
}
EMBED = """
import json, sys, time, tlx
model = tlx.load(sys.argv[1])
seconds = []
for _ in range(2):
  start = time.perf_counter()
  tlx.embed(model, sys.argv[2])
  seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
"""


def write_files(folder, kind, count):
  data = Path(os.environ["TLX_DATA_DIR"])
  if kind != "wav2vec2":
    for number, pixels in enumerate(np.load(data / "cifar10/test.npz")["images"][:count]):
      Image.fromarray(pixels).resize((500, 375)).save(folder / f"{number}.jpg")
    return
  with tarfile.open(data / "fsdd/recordings.tar.gz") as archive:
    every = [member for member in archive if member.isfile()]
    for member in every[:: len(every) // count][:count]:
      (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())


def main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("models", nargs="*", default=list(MODELS))
  parser.add_argument("--rows", type=int, nargs="+", default=[4, 16], help="the peer's batch sizes")
  parser.add_argument("--rounds", type=int, default=3)
  args, table = parser.parse_args(), []
  for kind in args.models:
    name, count = MODELS[kind]
    with tempfile.TemporaryDirectory() as folder:
      write_files(Path(folder), kind, count)
      ours, theirs = [sys.executable, "-c", EMBED, name, folder], [*PEER, name, folder, *args.rows]
      rounds = [
        [*json.loads(measure(ours)[0]), json.loads(measure(theirs, **PEER_ALLOCATOR)[0])]
        for _ in range(args.rounds)
      ]
    first, again, peer = np.median(rounds, axis=0)
    ratios = sorted(theirs / ours for _, ours, theirs in rounds)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    table.append([kind, count / again, count / peer, peer / again, spread, first - again])
  columns = ["Model", "tlx, files/s", "transformers", "Ratio", "By round", "First call adds, s"]
  print(tabulate(table, columns, "github", floatfmt=".3g"))


if __name__ == "__main__":
  main()
