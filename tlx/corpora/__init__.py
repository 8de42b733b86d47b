"""Prepares text for pre-training: cleaning and vocabularies."""

from tlx.corpora.cleaning import clean
from tlx.corpora.vocabulary import cached_vocab, vocab

__all__ = ["cached_vocab", "clean", "vocab"]
