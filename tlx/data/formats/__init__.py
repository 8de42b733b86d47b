"""How each head's rows become tokens, and how its outputs become answers."""

from tlx.data.formats.base import Encoded, Format
from tlx.data.formats.choices import Choose
from tlx.data.formats.spans import Extract
from tlx.data.formats.tags import Tag
from tlx.data.formats.texts import Classify, MultiLabel, Regress

FORMATS: dict[str, type[Format]] = {
  each.kind: each for each in (Classify, MultiLabel, Regress, Tag, Extract, Choose)
}

__all__ = ["FORMATS", "Encoded", "Format"]
