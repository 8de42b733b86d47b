"""The built-in tasks and corpora, in the text formats that T5 was trained on."""

from tlx.data.catalog.lookup import ENTRIES, GROUPS, builtin, builtins, corpus
from tlx.data.catalog.prompts import instruction_tasks

__all__ = ["ENTRIES", "GROUPS", "builtin", "builtins", "corpus", "instruction_tasks"]
