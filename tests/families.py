"""A tiny model of every family, each with its own kind of tokenizer."""

import dataclasses
import functools
import string

import jax
import numpy as np
import tokenizers
import transformers

from tests.helpers import TINY, random_model
from tlx import models
from tlx.core import marks
from tlx.core.cache import cache_dir
from tlx.core.ragged import Examples, Ragged

WORDS = ["good", "bad", "film", "the", "was", "yes", "no"]
_SIZES = {"vocab_size": 320, "width": 32, "mlp_width": 128, "heads": 4, "positions": 130}
_STACK = _SIZES | {"layers": 2}
FAMILIES = {
  "t5": TINY,
  "mt5": models.MT5(192, 32, 64, 4, 8, 2, 2),
  "bart": models.BART(**_SIZES, encoder_layers=2, decoder_layers=2, scale_input=True),
  "bert": models.BERT(**_STACK),
  "distilbert": models.DistilBERT(**_STACK),
  "roberta": models.RoBERTa(**_STACK),
  "xlm-roberta": models.XLMR(**_STACK, tie_head=False),
  "gpt2": models.GPT2(**_STACK),
  "openai-gpt": models.GPT2(**_STACK, post_norm=True),
  "llama": models.Llama(**_STACK, key_heads=2, rope_factor=4.0, rope_length=32),
}


def one_layer(name):
  own = FAMILIES[name]
  return dataclasses.replace(own, **{key: 1 for key in vars(own) if key.endswith("layers")})


@functools.cache
def tokenizer_for(name):
  if name in ("t5", "mt5"):
    kind, words = "t5", [f"▁{word}" for word in WORDS]
    pieces = ["<pad>", "</s>", "<unk>", "▁", *words, *string.ascii_letters, *string.digits, *":._,"]
    pieces += [f"<extra_id_{number}>" for number in reversed(range(100))]
    made = transformers.T5Tokenizer([(piece, -1.0) for piece in pieces])
  elif name in ("bert", "distilbert"):
    kind, letters = "bert", string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *":._,?"]
    pieces += [f"##{letter}" for letter in letters]
    made = transformers.BertTokenizer({piece: number for number, piece in enumerate(pieces)})
  else:
    kind = "gpt2" if FAMILIES[name].stacks == "decoder" else "roberta"
    merges = [(f"Ġ{word[:end]}", word[end]) for word in WORDS for end in range(len(word))]
    pieces = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()) + list(map("".join, merges))
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces = [*pieces, "<|endoftext|>"] if kind == "gpt2" else specials + pieces
    make = transformers.GPT2Tokenizer if kind == "gpt2" else transformers.RobertaTokenizer
    made = make({piece: number for number, piece in enumerate(pieces)}, merges)
  folder = cache_dir(f"tiny/{name}/{id(made)}")
  made.save_pretrained(folder)
  return models.Tokenizer(folder, kind)


@functools.cache
def tiny_model(name, head=None):
  """With every parameter moved off its start, so that no bias or norm goes untested."""
  model = random_model(FAMILIES[name].with_head(head), tokenizer_for(name))
  rng = np.random.default_rng(0)

  def moved(leaf):
    noise = rng.normal(0, 0.05, leaf.shape).astype(np.float32)
    return jax.device_put(np.asarray(leaf) + noise, leaf.sharding)

  usage = models.Usage(input_length=128, max_new_tokens=8)
  return dataclasses.replace(model, params=jax.tree.map(moved, model.params), usage=usage)


def suited(examples, architecture):
  """For an encoder, each input gains a marked token for each target, and a second text."""
  if architecture.stacks != "encoder":
    return examples
  rng, inputs = np.random.default_rng(0), []
  for own, targets in zip(*examples, strict=True):
    tokens = rng.permutation([*own, *[4 | marks.MARK] * len(targets)])
    inputs.append(np.where(np.arange(len(tokens)) > 3, tokens | marks.SECOND, tokens))
  return Examples(Ragged.from_lists(inputs), examples.targets)
