"""Model families, tokenizers, and Hugging Face import and export."""

from tlx.models.backbones import Backbone, ConvNet, Perceptron
from tlx.models.family import Architecture, Execution
from tlx.models.model import Model
from tlx.models.t5 import T5
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import Template, Usage

__all__ = [
  "T5",
  "Architecture",
  "Backbone",
  "ConvNet",
  "Execution",
  "Model",
  "Perceptron",
  "Template",
  "Tokenizer",
  "Usage",
]
