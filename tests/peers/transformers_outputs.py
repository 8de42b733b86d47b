"""What `transformers` computes in float32. It runs in the peers' environment.

`transformers_outputs.py REQUEST.json OUT.npz` answers a test's request. With no arguments it
writes `reference.json`, the summary that the quick tests compare with.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
INPUTS = [
  "translate English to German: The museum opens at nine, but the café opens an hour later.",
  "translate English to French: I have lost my keys again.",
  "summarize: " + "The river rose all night and the town moved its boats uphill. " * 12,
  "The <extra_id_0> walks in <extra_id_1> park.",
]
TARGETS = ["Das Museum öffnet um neun.", "J'ai perdu mes clés.", "a flood", "<extra_id_0> dog"]
AWKWARD = ["  two  spaces ", "a <unk> b", "x<extra_id_3>y </s>", "中文 {ﬁ}\u00a0\u200b\tz\n", ""]


def outputs(name, inputs=(), targets=(), sentences=(), max_new_tokens=40, beams=(1, 4)):
  tokenizer = AutoTokenizer.from_pretrained(name)
  model = T5ForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
  results = {}
  if inputs:
    batch = tokenizer(inputs, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == 0] = -100
    output = model(**batch)
    output.loss.backward()
    results["logits"] = output.logits.detach()[batch["labels"] >= 0].numpy()
    results |= {f"grad/{key}": value.grad.numpy() for key, value in model.named_parameters()}
  for count in beams:
    texts = results[f"beams/{count}"] = []
    for start in range(0, len(sentences), 50):
      batch = tokenizer(sentences[start : start + 50], padding=True, return_tensors="pt")
      ids = model.generate(**batch, num_beams=count, max_new_tokens=max_new_tokens)
      texts += map(str.strip, tokenizer.batch_decode(ids, skip_special_tokens=True))
  return results


def summary(name):
  results = outputs(name, INPUTS, TARGETS, INPUTS, max_new_tokens=24)
  return {
    "ids": AutoTokenizer.from_pretrained(name)(AWKWARD).input_ids,
    "logits": results["logits"][:, ::8000].astype(float).round(5).tolist(),
    "gradient_norms": {
      key.removeprefix("grad/"): float(np.linalg.norm(value.astype(float)))
      for key, value in results.items()
      if key.startswith("grad/") and ("block" not in key or "block.0." in key)
    },
    "beams": {count: results[f"beams/{count}"] for count in (1, 4)},
  }


if __name__ == "__main__":
  if len(sys.argv) > 1:
    np.savez(sys.argv[2], **outputs(**json.loads(Path(sys.argv[1]).read_text())))
  else:
    texts = {"inputs": INPUTS, "targets": TARGETS, "awkward": AWKWARD}
    reference = texts | {"models": {name: summary(name) for name in MODELS}}
    Path(__file__).with_name("reference.json").write_text(json.dumps(reference, indent=1) + "\n")
