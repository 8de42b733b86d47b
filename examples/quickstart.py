"""Teaches t5-small to find the date in a message and write it as ISO 8601.

The data is generated here from templates; it is not real mail. No date is in both the training
and the test file.
"""

import csv
import datetime
import random
import sys
from pathlib import Path

import tlx

MODEL = "google-t5/t5-small"
MESSAGES = [
  "The invoice is due on {}.",
  "Can we move the review to {}?",
  "{} works for me, see you then.",
  "Your parcel left the depot on {} and is on its way.",
  "Reminder: the lease ends {}.",
  "She joined the team on {}, just after the launch.",
]
STYLES = [
  "{date.day} {date:%B %Y}",
  "{date:%B} {date.day}, {date:%Y}",
  "{date:%b} {ordinal} {date:%Y}",
  "the {ordinal} of {date:%B %Y}",
  "{date:%A}, {date:%B} {ordinal}, {date:%Y}",
]


def message(date, rng):
  suffix = "th" if 11 <= date.day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(date.day % 10, "th")
  written = rng.choice(STYLES).format(date=date, ordinal=f"{date.day}{suffix}")
  return rng.choice(MESSAGES).format(written)


def write_tables(folder):
  rng = random.Random(0)
  days = rng.sample(range(15 * 365), 4200)
  dates = [datetime.date(2015, 1, 1) + datetime.timedelta(day) for day in days]
  folder.mkdir(parents=True, exist_ok=True)
  for name, part in (("test", dates[:200]), ("train", dates[200:])):
    with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
      csv.writer(file).writerows([("message", "date"), *((message(d, rng), d) for d in part)])
  return folder / "train.csv", folder / "test.csv"


def main(out):
  train, test = write_tables(out)
  columns = {"input": "message", "target": "date"}
  before = tlx.eval(MODEL, data=test, **columns)
  run = tlx.finetune(MODEL, train=train, eval=test, out=out / "run", steps=150, **columns)

  print("\nDates found exactly, in 200 generated messages that training did not see:")
  print(f"  before fine-tuning: {before['accuracy']:.1%}")
  print(f"  after fine-tuning:  {run.metrics['accuracy']:.1%}")
  text = "We landed in Lisbon on the 9th of August 2024."
  print(f"{text} -> {tlx.predict(run, [text])[0]}")


if __name__ == "__main__":
  main(Path(sys.argv[1]))
