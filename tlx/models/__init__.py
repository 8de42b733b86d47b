"""Model families and their heads, tokenizers, and Hugging Face import and export."""

from tlx.models.backbones import Backbone, ConvNet, Perceptron
from tlx.models.bart import BART
from tlx.models.bert import BERT
from tlx.models.distilbert import DistilBERT
from tlx.models.family import Architecture, Execution
from tlx.models.gpt2 import GPT2
from tlx.models.heads import Head
from tlx.models.llama import Llama
from tlx.models.model import Model
from tlx.models.mt5 import MT5
from tlx.models.roberta import XLMR, RoBERTa
from tlx.models.t5 import T5
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import Template, Usage

__all__ = [
  "BART",
  "BERT",
  "GPT2",
  "MT5",
  "T5",
  "XLMR",
  "Architecture",
  "Backbone",
  "ConvNet",
  "DistilBERT",
  "Execution",
  "Head",
  "Llama",
  "Model",
  "Perceptron",
  "RoBERTa",
  "Template",
  "Tokenizer",
  "Usage",
]
