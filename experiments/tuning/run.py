"""`tlx compare` on BANKING77 and MRPC. Finished runs are not repeated."""

import argparse
import os
import runpy
from pathlib import Path

import tlx
from tlx.config import files

MODELS = {"t5": "google-t5/t5-small", "distilbert": "distilbert/distilbert-base-uncased"}
STUDIES = [f"{model}-{task}" for model in MODELS for task in ("banking77", "mrpc")]


def options_for(study, data, out):
  banking77 = {"train": data / "banking77/train.csv", "eval": data / "banking77/test.csv"}
  banking77 |= {"input": "text", "target": "category"}
  if study == "long":
    return banking77 | {"tuning": ["lora", "adapter", "full"], "steps": 1000, "seeds": 1}
  if study == "every":
    split = runpy.run_path(Path(__file__).parents[1] / "finetune_defaults/run.py")[
      "split_banking77"
    ]
    tunings = [name for name in files.choices("tuning") if name != "frozen"]
    sizes = {"steps": 100, "seeds": 1, "eval_examples": 300}
    return banking77 | split(data, out) | sizes | {"tuning": tunings}
  if study.endswith("banking77"):
    return banking77 | {"steps": 100, "eval_examples": 1000}
  mrpc = {"train": data / "glue/MRPC/train.tsv", "eval": data / "glue/MRPC/dev.tsv"}
  return mrpc | {"input": ["#1 String", "#2 String"], "target": "Quality", "steps": 100}


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("studies", nargs="*", default=[*STUDIES, "long", "every"])
  args = parser.parse_args()
  args.out.mkdir(parents=True, exist_ok=True)
  for study in args.studies:
    model = MODELS.get(study.partition("-")[0], MODELS["t5"])
    options = options_for(study, Path(os.environ["TLX_DATA_DIR"]), args.out)
    print(study, tlx.compare(model, out=args.out / study, **options), sep="\n\n", flush=True)
