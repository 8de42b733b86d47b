"""From one language to another."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
from common import SMALL_RUNS, results, seeded, shown, side_by_side, table

import tlx
from tlx import corpora, data, models, objectives
from tlx.data.files import read_json
from tlx.runs import Run

XLM_R = "FacebookAI/xlm-roberta-base"
MINI_LM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TRANSLATOR = models.T5(4000, 128, 512, 4, 32, 2, 2, tie_head=False, scale_output=False)


def shared(*parts):
  return Path(os.environ["TLX_DATA_DIR"], *parts)


def multi30k():
  return [shared("multi30k", stem) for stem in ("train", "test_2016_flickr")]


def sib200(out, seeds):
  english, *others = map(data.tested, data.builtins("sib200"))
  mixture = data.Mixture([english, *map(data.held_out, others)])
  run = Run(mixture, XLM_R, epochs=3, learning_rate=5e-5, **SMALL_RUNS)
  found = seeded(run, out, seeds)
  cells = {t.name: [shown([own[f"{t.name}/accuracy"] for own in found])] for t in mixture.tasks}
  return table(cells, "keys")


def zero_shot(english, tasks, metric, out, seeds, examples=None, **sizes):
  """Trains on `english`, and scores each of the `tasks`, which is a dict by name."""
  settings = {"learning_rate": 1e-4, "frozen": "*embedding/*", "batch_size": 16} | sizes
  seeded(Run(data.views.only_trained(english), MINI_LM, **settings), out, seeds)
  scores = {name: [] for name in tasks}
  for model in (tlx.load(out / str(seed)) for seed in range(seeds)):
    for name, task in tasks.items():
      scores[name].append(tlx.eval(model, task=task, examples=examples)[metric])
  return table({name: [shown(own)] for name, own in scores.items()}, "keys")


def xnli(out, seeds):
  english, tasks = data.builtin("mnli_subset"), {t.name: t for t in data.builtins("xnli")}
  return zero_shot(english, tasks, "accuracy", out, seeds, 300, steps=150, mean_pooled=True)


def ner(out, seeds):
  files = {"en": "en_ewt", "de": "de_pud", "zh": "zh_pud"}
  tasks = {k: data.conll_task(None, shared(f"uner/{x}-ud-test.iob2")) for k, x in files.items()}
  english = data.conll_task(shared("uner/en_ewt-ud-dev.iob2"))
  return zero_shot(english, tasks, "f1", out, seeds, steps=200, learning_rate=2e-4)


def xquad(out, seeds):
  """XQuAD is a part of SQuAD's dev set, so the rest of that is the training set."""
  squad, tasks = read_json(shared("squad/dev-v1.1.json.gz")), data.builtins("xquad")
  articles = read_json(shared("xquad/xquad.en.json"))["data"]
  scored = {qa["id"] for own in articles for part in own["paragraphs"] for qa in part["qas"]}
  for own in squad["data"]:
    own["paragraphs"] = [p for p in own["paragraphs"] if not scored & {q["id"] for q in p["qas"]}]
  out.mkdir(parents=True, exist_ok=True)
  if not (file := out / "train.json").exists():
    file.write_text(json.dumps(squad))
  sizes = {"steps": 100, "batch_size": 8, "input_length": 256}
  return zero_shot(
    data.squad_task(file), {t.name: t for t in tasks}, "f1", out, seeds, 100, **sizes
  )


def directions(out, seeds):
  tasks = data.directions(["de-en", "en-de", "fr-en", "en-fr"], *multi30k(), held_out=["de-fr"])
  vocabulary = corpora.cached_vocab(mixture := data.Mixture(tasks), 4000, sentinels=0)
  sizes = {"steps": 2000, "learning_rate": 0.03, "eval_examples": 200}
  found = seeded(Run(mixture, vocabulary, architecture=TRANSLATOR, **sizes), out, seeds)
  return side_by_side({"BLEU": found}, [f"{task.name}/bleu" for task in tasks])


def alignment(out, seeds):
  """How often a German sentence's nearest English one is its translation."""
  masked, stems = objectives.MaskedLM(), multi30k()
  both = [data.parallel(direction, stems[0], tag="") for direction in ("de-en", "en-de")]
  switched = [data.code_switched(task, data.induced_dictionary(task), 0.25) for task in both]
  vocabulary = corpora.cached_vocab(both[0], 4000, sentinels=0)
  encoder = dataclasses.replace(TRANSLATOR, layout="encoder")
  settings = {"architecture": encoder, "steps": 2000, "learning_rate": 0.03}
  rows = list(data.parallel("de-en", *stems).rows("validation"))
  sides = [row.texts[0] for row in rows], [row.answers[0] for row in rows]
  found = {}
  for name, (tasks, length) in {  # each has about 1,000 tokens a step
    "Masked LM": ([data.unlabelled(task, masked) for task in both], 32),
    "Code-switched": ([data.unlabelled(task, masked) for task in switched], 32),
    "Translation LM": ([data.translation_lm(both[0])], 128),
  }.items():
    run = Run(data.Mixture(tasks, data.equal), vocabulary, input_length=length, **settings)
    seeded(run, out / name, seeds)
    folders = (out / name / str(seed) for seed in range(seeds))
    found[name] = [{"found": retrieved(tlx.load(folder), *sides)} for folder in folders]
  return side_by_side(found, ["found"])


def retrieved(model, sources, targets):
  """Each language's mean is taken off, since it would hide all else."""
  centred = [(own := tlx.embed(model, texts)) - own.mean(axis=0) for texts in (sources, targets)]
  left, right = (own / np.linalg.norm(own, axis=1, keepdims=True) for own in centred)
  return np.mean((left @ right.T).argmax(axis=1) == np.arange(len(left)))


def parent_and_child(out, seeds):
  stems = multi30k()
  german, czech = data.parallel("de-en", *stems), data.few(data.parallel("cs-en", *stems), 2000)
  vocabulary = corpora.cached_vocab(czech, 2500, sentinels=0)
  parent = Run(german, corpora.cached_vocab(german, 4000, sentinels=0), architecture=TRANSLATOR)
  parent = dataclasses.replace(parent, steps=2000, learning_rate=0.03, eval_examples=500)
  rows = {"German parent": [results(parent, out / "parent")["bleu"]]}
  child = dataclasses.replace(parent, data=czech, steps=600)
  remapped = {"model": str(out / "parent"), "architecture": None, "vocabulary": vocabulary}
  for name, changes in {
    "From scratch": {
      "model": vocabulary,
      "architecture": dataclasses.replace(TRANSLATOR, vocab_size=2500),
    },
    "Parent's vocabulary": remapped | {"vocabulary": None},
    "Remapped": remapped,
    "Remapped, decoder frozen": remapped | {"frozen": "decoder/*"},
  }.items():
    runs = (dataclasses.replace(child, seed=seed, **changes) for seed in range(seeds))
    rows[name] = [results(run, out / f"{name}-{run.seed}")["bleu"] for run in runs]
  cells = [[name, shown(own)] for name, own in rows.items()]
  return table(cells, ["", "BLEU"])
