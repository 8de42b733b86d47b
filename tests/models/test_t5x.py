"""The checkpoints are written here in T5X's layout, from Hugging Face's names for the tensors."""

import dataclasses
import re
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import tensorstore
from flax import serialization, traverse_util

import tlx
from tests.helpers import TINY, random_model, weights
from tlx.core.errors import UserError

SUBLAYERS = {
  "encoder": [("attention", "pre_attention_layer_norm"), ("mlp", "pre_mlp_layer_norm")],
  "decoder": [
    ("self_attention", "pre_self_attention_layer_norm"),
    ("encoder_decoder_attention", "pre_cross_attention_layer_norm"),
    ("mlp", "pre_mlp_layer_norm"),
  ],
}
PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "out"}
ARCHITECTURES = {
  "1.0": TINY,
  "1.1": dataclasses.replace(
    TINY, activation="gelu_new", gated=True, tie_head=False, scale_output=False
  ),
}


def t5x_name(name):
  stack = name.partition(".")[0]
  if "relative_attention_bias" in name:
    return f"{stack}/relpos_bias/rel_embedding"
  if not (match := re.search(r"block\.(\d+)\.layer\.(\d)\.(?:\w+\.)?(\w+)\.weight", name)):
    named = {"shared": "token_embedder/embedding", "lm_head": "decoder/logits_dense/kernel"}
    return named.get(stack, f"{stack}/{stack}_norm/scale")
  layer, (part, norm) = f"{stack}/layers_{match[1]}", SUBLAYERS[stack][int(match[2])]
  if match[3] == "layer_norm":
    return f"{layer}/{norm}/scale"
  return f"{layer}/{part}/{PROJECTIONS.get(match[3], match[3])}/kernel"


def write_t5x(exported, folder, is_old=False):
  """Matrices go to TensorStore in several chunks, and vectors into the index."""
  folder.mkdir(parents=True)
  target = {}
  for their_name, array in safetensors.numpy.load_file(exported / "model.safetensors").items():
    name, array = t5x_name(their_name), array if their_name == "shared.weight" else array.T
    target[name] = array
    if array.ndim == 2:
      path = "target." + name.replace("/", ".")
      array = array.astype(jnp.bfloat16).view(np.uint16) if is_old else array
      metadata = {"shape": list(array.shape), "chunks": [4, 16], "compressor": {"id": "gzip"}}
      spec = {"driver": "zarr", "dtype": array.dtype.name, "metadata": metadata}
      store = {"kvstore": {"driver": "file", "path": str(folder / path)}}
      tensorstore.open(spec | store, create=True).result().write(array).result()
      where = {"driver": "gcs", "bucket": "t5x-dummy-bucket"}
      target[name] = spec | (
        {"kvstore": where, "path": path} if is_old else {"kvstore": where | {"path": path}}
      )
  state = {"target": traverse_util.unflatten_dict(target, "/"), "state": {"step": np.int32(7)}}
  index = state if is_old else {"version": 3, "optimizer": state}
  (folder / "checkpoint").write_bytes(serialization.msgpack_serialize(index))
  for file in exported.glob("tokenizer*"):
    shutil.copy(file, folder.parent)
  return folder


@pytest.mark.parametrize("version", ARCHITECTURES)
def test_the_newest_checkpoint_of_a_t5x_run_loads_exactly(tokenizer, tmp_path, version):
  exported = tlx.export(random_model(ARCHITECTURES[version], tokenizer), tmp_path / "exported")
  write_t5x(exported, tmp_path / "t5x/checkpoint_1000")
  (tmp_path / "t5x/checkpoint_900").mkdir()
  (tmp_path / "t5x/checkpoint_900/checkpoint").write_text("older")
  (tmp_path / "t5x/checkpoint_1100.tmp-5").mkdir()
  assert tlx.load(tmp_path / "t5x").architecture == ARCHITECTURES[version]
  (exported / "checkpoint").write_text("what TensorFlow leaves in a folder")
  assert weights(tmp_path / "t5x") == weights(exported)


def test_the_first_format_and_its_bfloat16_load(tiny, tiny_folder, tmp_path):
  loaded = tlx.load(write_t5x(tiny_folder, tmp_path / "t5x/checkpoint_1", is_old=True))
  expected = tiny.params["embedding"]["table"].astype(jnp.bfloat16).astype(jnp.float32)
  assert loaded.architecture == TINY
  np.testing.assert_array_equal(loaded.params["embedding"]["table"], expected)


@pytest.mark.slow
def test_it_fine_tunes_as_the_same_weights_do(finetune, tiny_folder, reviews, tmp_path):
  checkpoint = write_t5x(tiny_folder, tmp_path / "t5x/checkpoint_1")
  table = {"train": reviews, "input": "text", "target": "label"}
  run = tlx.finetune(checkpoint, **table, steps=6, batch_size=8, out=tmp_path / "from t5x")
  assert weights(run) == weights(finetune())


def test_a_missing_chunk_tensor_or_vocabulary_stops_the_load(tiny_folder, tmp_path):
  checkpoint = write_t5x(tiny_folder, tmp_path / "t5x/checkpoint_1")
  (checkpoint / "target.token_embedder.embedding/1.1").unlink()
  with pytest.raises(UserError, match=r"Cannot read .*token_embedder"):
    tlx.load(checkpoint)
  (tmp_path / "t5x/tokenizer.json").unlink()
  with pytest.raises(UserError, match=r"192 tokens.* as spiece\.model"):
    tlx.load(checkpoint)
  index = serialization.msgpack_restore((checkpoint / "checkpoint").read_bytes())
  del index["optimizer"]["target"]["decoder"]["decoder_norm"]
  (checkpoint / "checkpoint").write_bytes(serialization.msgpack_serialize(index))
  with pytest.raises(UserError, match="lacks or adds: decoder/decoder_norm/scale"):
    tlx.load(checkpoint)
