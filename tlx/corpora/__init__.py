"""Prepares text for pre-training: cleaning and vocabularies."""

from tlx.corpora.cleaning import clean, cleaned
from tlx.corpora.rules import Rules
from tlx.corpora.vocabulary import cached_vocab, vocab

__all__ = ["Rules", "cached_vocab", "clean", "cleaned", "vocab"]
