"""LoRA in PEFT's format, both ways."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import tlx
from tests.helpers import assert_close, random_model
from tests.tuning.tuners import moved, plain_model
from tlx import tuning
from tlx.core import selectors
from tlx.core.errors import UserError
from tlx.core.fingerprints import digest
from tlx.models import Head
from tlx.runs import adapters, opening, saved
from tlx.runs.blueprint import Blueprint

pytestmark = pytest.mark.slow
TEXTS, ANSWERS = ["the film was good", "bad"], ["yes", "no no"]
QV, ALL = ["*/query/kernel", "*/value/kernel"], "*/layer_*/kernel"
FROM_HERE = [  # family, head, targets, what else trains, and the class in transformers
  ("t5", None, ALL, ["*/norm/scale"], "T5ForConditionalGeneration"),
  ("bart", Head("qa", 2), QV, [], "BartForQuestionAnswering"),
  ("bert", Head("classify", 3), ALL, [], "BertForSequenceClassification"),
  ("distilbert", Head("regress", 1, False, 3, 2), QV, [], "DistilBertForSequenceClassification"),
  ("roberta", Head("classify", 3), QV, [], "RobertaForSequenceClassification"),
  ("gpt2", None, [*QV, "*/up/kernel"], [], "GPT2LMHeadModel"),
  ("llama", Head("tag", 3), ALL, [], "LlamaForTokenClassification"),
]
SEQ_CLS = {"task_type": "SEQ_CLS"}
PATTERNS = {"rank_pattern": {"v": 3}, "alpha_pattern": {"0.SelfAttention.q": 1}}
FROM_THERE = [  # family, LoraConfig's settings, and the class
  ("t5", {"task_type": "SEQ_2_SEQ_LM", **PATTERNS}, "T5ForConditionalGeneration"),
  ("gpt2", {"task_type": "CAUSAL_LM", "fan_in_fan_out": True, "bias": "all"}, "GPT2LMHeadModel"),
  ("llama", {"target_modules": "all-linear", "use_rslora": True}, "LlamaForCausalLM"),
  ("distilbert", SEQ_CLS | {"target_modules": ["q_lin"]}, "DistilBertForSequenceClassification"),
  ("roberta", SEQ_CLS, "RobertaForSequenceClassification"),
]


def logits(model, family):
  batch = model.tokenize(TEXTS, ANSWERS if family == "t5" else None)
  side = "input" if model.architecture.kind == "qa" else "target"
  return jax.jit(model.apply)(model.params, batch)[batch[f"{side}_segments"] > 0]


def adapter_file(base, head, targets, trainable, folder):
  origin = opening.open_model(str(base)).with_head(head, 0)
  blueprint = Blueprint(origin.architecture, tuning.LoRA(2, 6, targets), [*trainable, *origin.new])
  own = blueprint.read_own(origin, tlx.load(base).mesh)
  tuned = moved(selectors.split(blueprint.complete(own, jax.random.key(0)), blueprint.tuned)[0])
  named = {"name": str(base), "fingerprint": digest(origin.fingerprint())}
  folder.mkdir()
  adapters.write_adapter(
    folder / adapters.ADAPTER, saved.make_record(blueprint, origin.usage, "", named), tuned
  )
  return folder / adapters.ADAPTER


def test_a_lora_gives_the_same_logits_on_both_sides(ask_jobs, tmp_path):
  jobs, ours = [], []

  def job(family, kind, adapter, **more):
    texts = {"inputs": TEXTS, "targets": ANSWERS if family == "t5" else None}
    jobs.append(
      {"job": "peft_logits", "adapter": adapter, "base": tmp_path / family, "kind": kind}
      | texts
      | more
    )

  for family, head, targets, trainable, kind in FROM_HERE:
    base = tlx.export(plain_model(family), tmp_path / family)
    file = adapter_file(base, head, targets, trainable, tmp_path / f"{family}-run")
    exported = tlx.export(file, tmp_path / f"{family}-here", adapter=True)
    job(family, kind, exported, **{"num_labels": head.outputs} if head else {})
    ours.append(logits(tlx.load(file), family))
    assert_close(logits(tlx.load(exported), family), ours[-1])
  for family, settings, kind in FROM_THERE:
    job(family, kind, tmp_path / f"{family}-there", train={"r": 2, "lora_alpha": 5} | settings)
  answers = ask_jobs(jobs)
  ours += [logits(tlx.load(tmp_path / f"{family}-there"), family) for family, *_ in FROM_THERE]
  for own, answer in zip(ours, answers, strict=True):
    assert_close(own, answer["logits"])
  assert np.abs(ours[len(FROM_HERE)] - logits(plain_model("t5"), "t5")).max() > 0.01

  model = plain_model("t5")
  other = tlx.export(model.with_params(moved(model.params)), tmp_path / "other")
  with pytest.raises(UserError, match="whose weights were not those"):
    tlx.load(tmp_path / "t5-here", base=other)
  with pytest.raises(UserError, match=r"does not fit .*gpt2, which has no place for decoder\."):
    tlx.load(tmp_path / "t5-there", base=tmp_path / "gpt2")
  narrow = dataclasses.replace(model.architecture, heads=2)
  narrow = tlx.export(random_model(narrow, model.tokenizer), tmp_path / "narrow")
  with pytest.raises(UserError, match=r"is \(32, 32\), and the model's is \(32, 16\)"):
    tlx.load(tmp_path / "t5-there", base=narrow)
  config = tmp_path / "t5-there/adapter_config.json"
  settings = json.loads(config.read_text())
  for change, cause in [
    ({"use_dora": True}, "sets use_dora"),
    ({"r": 4}, "the rank 4, not 2"),
    ({"target_modules": ["q", "v", "wo"]}, r"targets .*wo, and has no tensors"),
    ({"base_model_name_or_path": str(config.parent)}, "its own base"),
  ]:
    config.write_text(json.dumps(settings | change))
    with pytest.raises(UserError, match=cause):
      tlx.load(config.parent)
