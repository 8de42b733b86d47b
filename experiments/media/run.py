"""Transfer on pictures, on speech, and across modalities. Finished cells are not repeated."""

import argparse
import fnmatch
import json
from pathlib import Path

import images
import speech
import together

CELLS = images.CELLS | speech.CELLS | together.CELLS

if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("cells", nargs="*", default=["*"], help="patterns, like 'speech/*'")
  parser.add_argument("--vit", default="google/vit-base-patch16-224")
  parser.add_argument("--resnet", default="microsoft/resnet-50")
  parser.add_argument("--speech", default="facebook/wav2vec2-base-960h")
  parser.add_argument("--image-size", type=int, help="by default, the model's own")
  parser.add_argument("--each", type=int, default=400, help="CIFAR-10's training images a class")
  parser.add_argument("--epochs", type=float, default=5, help="of those")
  parser.add_argument("--scored", type=int, help="the most test images of a task in a sequence")
  args = parser.parse_args()
  for name in (name for pattern in args.cells for name in fnmatch.filter(CELLS, pattern)):
    if not (note := args.out / f"{name}.json").exists():
      note.write_text(json.dumps(CELLS[name](args, name)))
    scores = json.loads(note.read_text())
    print(
      name, *(f"{metric} {value:.4g}" for metric, value in scores.items()), sep="  ", flush=True
    )
