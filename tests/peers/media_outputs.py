"""What `transformers` computes from files of images and audio. It runs in the peers' environment.

`media_outputs.py REQUEST.json OUT.npz` answers a list of jobs, as `families_outputs.py` does.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.image_utils import load_image


def outputs(name, files, resave=None):
  """Of each file by itself. A clip is given as a `.npy` file of its samples."""
  config = transformers.AutoConfig.from_pretrained(name)
  kind = getattr(transformers, config.architectures[0])
  model, report = kind.from_pretrained(name, output_loading_info=True)
  odd = [*report["missing_keys"], *report["unexpected_keys"], *report["mismatched_keys"]]
  if is_audio := config.model_type == "wav2vec2":
    processor = transformers.Wav2Vec2Processor.from_pretrained(name)
    inputs = [processor(np.load(f), sampling_rate=16_000, return_tensors="pt") for f in files]
  else:
    stem = {"vit": "ViT", "resnet": "ConvNext"}[config.model_type]
    processor = getattr(transformers, f"{stem}ImageProcessorPil").from_pretrained(name)
    inputs = [processor(load_image(file), return_tensors="pt") for file in files]
  results = [model.eval()(**each, output_hidden_states=True) for each in inputs]
  found = {"logits": torch.cat([each.logits.flatten(0, -2) for each in results]), "odd": odd}
  states = [each.hidden_states[1][0] for each in results]
  found["second"] = torch.stack([x.mean((1, 2)) if x.ndim == 3 else x.mean(0) for x in states])
  if is_audio:
    found["texts"] = [processor.decode(each.logits[0].argmax(-1)) for each in results]
  for part in (model, processor) if resave else ():
    part.save_pretrained(resave)
  if is_audio:
    clips, model = (np.load(file).astype(float) for file in files), model.double()
    standard = (torch.from_numpy((x - x.mean()) / np.sqrt(x.var() + 1e-7)) for x in clips)
    found["in_float64"] = torch.cat([model(x[None]).logits[0] for x in standard])
  return found


if __name__ == "__main__":
  with torch.no_grad():
    answers = [outputs(**job) for job in json.loads(Path(sys.argv[1]).read_text())]
  np.savez(sys.argv[2], **{f"{n}/{k}": v for n, own in enumerate(answers) for k, v in own.items()})
