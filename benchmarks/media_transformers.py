"""Embeds a folder with `transformers`, in the peers' environment, for `compare_media.py`."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.image_utils import load_image


def pictures(name, model, files):
  stem = {"vit": "ViT", "resnet": "ConvNext"}[model.config.model_type]
  processor = getattr(transformers, f"{stem}ImageProcessorPil").from_pretrained(name)
  pixels = processor([load_image(str(file)) for file in files], return_tensors="pt").pixel_values
  output = model(pixels.contiguous(memory_format=torch.channels_last))
  return output.last_hidden_state[:, 0] if stem == "ViT" else output.pooler_output


def clips(name, model, files):
  import soundfile
  import soxr

  waves = [soxr.resample(*soundfile.read(file, dtype="float32"), 16_000) for file in files]
  waves = [torch.from_numpy((x - x.mean()) / np.sqrt(x.var() + 1e-7)) for x in waves]
  return model(torch.nn.utils.rnn.pad_sequence(waves, batch_first=True)).last_hidden_state.mean(1)


if __name__ == "__main__":
  name, folder, seconds = sys.argv[1], Path(sys.argv[2]), []
  model = transformers.AutoModel.from_pretrained(name).eval()
  is_audio = model.config.model_type == "wav2vec2"
  model = model if is_audio else model.to(memory_format=torch.channels_last)
  files = sorted(folder.iterdir(), key=lambda file: file.stat().st_size)  # so clips pad little
  with torch.inference_mode():
    for rows in map(int, sys.argv[3:]):
      for part in (files[:rows], files):
        start = time.perf_counter()
        for first in range(0, len(part), rows):
          (clips if is_audio else pictures)(name, model, part[first : first + rows])
      seconds.append(time.perf_counter() - start)
  print(json.dumps(min(seconds)))
