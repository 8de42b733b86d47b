import dataclasses
import json
import shutil

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tlx
from tests.helpers import TINY, assert_close, random_model, snapshot
from tlx.core import selectors
from tlx.core.errors import UserError

QUERY = "encoder.block.0.layer.0.SelfAttention.q.weight"


def edited(source, folder, edit=lambda tensors: None, **config):
  shutil.copytree(source, folder)
  tensors = safetensors.numpy.load_file(folder / "model.safetensors")
  edit(tensors)
  safetensors.numpy.save_file(tensors, folder / "model.safetensors")
  merged = json.loads((folder / "config.json").read_text()) | config
  (folder / "config.json").write_text(
    json.dumps({k: v for k, v in merged.items() if v is not None})
  )
  return folder


@pytest.mark.slow
@pytest.mark.parametrize("scale_output", [False, True])
@pytest.mark.parametrize("tie_head", [False, True])
def test_sharded_export_loads_again_whatever_is_tied_or_scaled(
  tokenizer, tmp_path, tie_head, scale_output
):
  architecture = dataclasses.replace(TINY, tie_head=tie_head, scale_output=scale_output)
  model = random_model(architecture, tokenizer)
  loaded = tlx.load(tlx.export(model, tmp_path, shard_bytes=50_000))
  assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
  assert loaded.architecture == architecture
  assert_close(loaded.params, model.params, 0)
  assert ("head" in loaded.params) != tie_head
  assert architecture.weight_table().keys() == selectors.flatten(model.params).keys()


@pytest.mark.parametrize(
  ("edit", "config", "message"),
  [
    (lambda t: t.pop(QUERY), {}, f"lacks the tensor {QUERY}"),
    (lambda t: t.update(spare=t[QUERY]), {}, "no place for: spare"),
    (lambda t: t.update({QUERY: t[QUERY][:4].copy()}), {}, "has shape"),
    (
      lambda t: t.update({"decoder.embed_tokens.weight": t["shared.weight"] + 1}),
      {},
      "decoder.embed_tokens.weight differs",
    ),
    (
      lambda t: t.update({"lm_head.weight": t["shared.weight"] + 1}),
      {"scale_decoder_outputs": None},
      "lm_head.weight differs",
    ),
    (
      lambda t: None,
      {"scale_decoder_outputs": None, "tie_word_embeddings": False},
      "lacks the tensor lm_head",
    ),
    (lambda t: None, {"model_type": "mamba"}, "is a 'mamba' model"),
    (lambda t: None, {"feed_forward_proj": "mish"}, "no activation 'mish'"),
  ],
)
def test_a_checkpoint_that_does_not_fit_stops_the_load(
  tiny_folder, tmp_path, edit, config, message
):
  with pytest.raises(UserError, match=message):
    tlx.load(edited(tiny_folder, tmp_path / "model", edit, **config))


@pytest.mark.parametrize(
  ("family", "config", "message"),
  [
    (
      "bert",
      {"position_embedding_type": "relative_key"},
      "position_embedding_type to 'relative_key'",
    ),
    ("bert", {"is_decoder": True}, "is_decoder to True"),
    ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
    ("bert", {"architectures": ["BertLMHeadModel"]}, "architecture BertLMHeadModel"),
    ("bert", {"hidden_act": "mish"}, "no activation 'mish'"),
    ("bert", {"num_hidden_layers": "two"}, "BERT.layers must be a whole number"),
    ("bert", {"num_hidden_layers": 1}, "no place for: bert.encoder.layer.1"),
    ("roberta", {"window": 4}, "sets window .* TLX_IGNORE_FIELDS=window"),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ("gpt2", {"tie_word_embeddings": False}, "lacks the tensor lm_head"),
    ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "of type 'yarn'"),
    ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "of type 'dynamic'"),
    ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
    ("llama", {"sliding_window": 16}, "sliding_window"),
    ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
    ("bart", {"normalize_before": True}, "normalize_before"),
    ("bart", {"decoder_attention_heads": 2}, "decoder_attention_heads"),
  ],
)
def test_an_unsupported_setting_is_refused_by_name(folder_of, tmp_path, family, config, message):
  with pytest.raises(UserError, match=message):
    tlx.load(edited(folder_of(family), tmp_path / "model", **config))


def test_a_field_that_the_user_vouches_for_is_let_through(folder_of, tmp_path, monkeypatch):
  monkeypatch.setenv("TLX_IGNORE_FIELDS", "author,licence")
  loaded = tlx.load(edited(folder_of("bert"), tmp_path / "model", author="x", licence="y"))
  assert_close(loaded.params, tlx.load(folder_of("bert")).params, 0)


def test_barts_bias_on_the_logits_is_dropped_only_if_it_is_zero(folder_of, tmp_path):
  def with_bias(value):
    bias = {"final_logits_bias": np.full((1, 320), value, np.float32)}
    return edited(folder_of("bart"), tmp_path / str(value), lambda tensors: tensors.update(bias))

  assert tlx.load(with_bias(0)).architecture.model_type == "bart"
  with pytest.raises(UserError, match="no place for: final_logits_bias"):
    tlx.load(with_bias(1))


def test_equal_copies_stay_one_leaf_and_narrow_weights_are_widened(tiny, tiny_folder, tmp_path):
  def edit(tensors):
    tensors.update({name: array.astype(ml_dtypes.bfloat16) for name, array in tensors.items()})
    tensors["lm_head.weight"] = tensors["encoder.embed_tokens.weight"] = tensors["shared.weight"]

  params = tlx.load(edited(tiny_folder, tmp_path / "model", edit)).params
  assert_close(params, tiny.params, 2**-8)
  assert {leaf.dtype for leaf in jax.tree.leaves(params)} == {np.dtype("float32")}


def test_export_leaves_a_folder_with_other_files_alone(tiny, tmp_path):
  (tmp_path / "config.json").write_text("mine")
  before = snapshot(tmp_path)
  with pytest.raises(UserError, match="holds something else"):
    tlx.export(tiny, tmp_path)
  assert snapshot(tmp_path) == before
