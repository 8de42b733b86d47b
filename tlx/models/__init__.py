"""Model families, tokenizers, and Hugging Face import and export."""

from tlx.models.family import Architecture, Execution
from tlx.models.model import Model
from tlx.models.t5 import T5
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import Template, Usage

__all__ = ["T5", "Architecture", "Execution", "Model", "Template", "Tokenizer", "Usage"]
