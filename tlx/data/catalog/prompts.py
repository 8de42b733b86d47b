"""Instructions for built-in tasks, and the clusters of tasks that are held out together."""

from collections.abc import Mapping, Sequence
from functools import partial

from tlx.core.checks import checked
from tlx.core.errors import UserError, listing, suggest
from tlx.data import views
from tlx.data.catalog.lookup import builtin
from tlx.data.instructions import Instruction, instructed
from tlx.data.tasks import Task

CLUSTERS = {
  "inference": ("rte", "cb", "mnli_subset", "qnli_subset"),
  "paraphrase": ("mrpc", "qqp_subset"),
  "sentiment": ("sst2", "amazon_books", "amazon_kitchen"),
  "topic": ("sib200_en",),
  "grammar": ("cola",),
  "reading": ("boolq",),
  "completion": ("copa",),
  "word_sense": ("wic",),
  "summary": ("scitldr",),
  "translation": ("multi30k_en_de",),
}

_YES_NO, _NO_YES = ("yes", "no"), ("no", "yes")
_TOPICS = ("entertainment", "geography", "health", "politics", "science", "sports", "travel")


def _entailment(premise: str, claim: str, order: Sequence[str]) -> list[Instruction]:
  """The question comes first in each, since a long input loses its end."""
  inputs = [
    "Does the text show that the claim is true? Claim: {{ %(c)s }} Text: {{ %(p)s }}",
    'Can we conclude "{{ %(c)s }}" from this? {{ %(p)s }}',
    "Is the second statement true or false, given the first? 1. {{ %(p)s }} 2. {{ %(c)s }}",
  ]
  words = {"yes": "true", "no": "false", "maybe": "unknown"}
  choices = [order, order, [words[each] for each in order]]
  pairs = zip(inputs, choices, strict=True)
  return [Instruction(text % {"p": premise, "c": claim}, own) for text, own in pairs]


def _paraphrase(noun: str) -> list[Instruction]:
  both = "1. {{ texts[0] }} 2. {{ texts[1] }}"
  return [
    Instruction(f"Do these two {noun} mean the same? {both}", _NO_YES),
    Instruction(
      f"Are these {noun} the same or different in meaning? {both}", ("different", "same")
    ),
    Instruction('Is "{{ texts[0] }}" another way to put "{{ texts[1] }}"?', _NO_YES),
  ]


def _translation(language: str) -> list[Instruction]:
  return [
    Instruction(f"Put this into {language}: {{{{ text }}}}"),
    Instruction(f'How would you say "{{{{ text }}}}" in {language}?'),
    Instruction(f"Write the {language} for this English sentence. {{{{ text }}}}"),
  ]


_SENTIMENT = [
  Instruction("Is this review negative or positive? {{ texts[0] }}", ("negative", "positive")),
  Instruction("Did the writer like it? {{ texts[0] }}", _NO_YES),
  Instruction("Does this person find it bad or good? {{ texts[0] }}", ("bad", "good")),
]
_SUMMARY = [
  Instruction("Sum this up briefly: {{ text }}"),
  Instruction("What is the main point of this text? {{ text }}"),
  Instruction("Write a short summary of what follows. {{ text }}"),
]
_OPTIONS = "Options: {{ choice1 }} {{ choice2 }}"
_CHOICES = ("{{ choice1 }}", "{{ choice2 }}")
_USES = "1. {{ sentence1 }} 2. {{ sentence2 }}"

INSTRUCTIONS = {
  "rte": _entailment("sentence1", "sentence2", _YES_NO),
  "cb": _entailment("premise", "hypothesis", ("yes", "no", "maybe")),
  "mnli": _entailment("premise", "hypothesis", ("yes", "maybe", "no")),
  "xnli": _entailment("premise", "hypothesis", ("yes", "maybe", "no")),
  "qnli": [
    Instruction("Does the text answer the question? {{ question }} Text: {{ sentence }}", _YES_NO),
    Instruction('Would this help someone who asks "{{ question }}"? {{ sentence }}', _YES_NO),
    Instruction(
      "Is the answer present or absent? Question: {{ question }} Text: {{ sentence }}",
      ("present", "absent"),
    ),
  ],
  "mrpc": _paraphrase("sentences"),
  "qqp": _paraphrase("questions"),
  "sst2": _SENTIMENT,
  "amazon": _SENTIMENT,
  "sib200": [
    Instruction("What is this about? {{ text }}", _TOPICS),
    Instruction(f"Pick the topic from: {', '.join(_TOPICS)}. {{{{ text }}}}", _TOPICS),
    Instruction("In which section of a newspaper does this belong? {{ text }}", _TOPICS),
  ],
  "cola": [
    Instruction("Is this sentence good English? {{ sentence }}", _NO_YES),
    Instruction("Is the grammar here wrong or right? {{ sentence }}", ("wrong", "right")),
    Instruction("Would an editor correct this sentence? {{ sentence }}", _YES_NO),
  ],
  "boolq": [
    Instruction("Answer yes or no: {{ question }}? {{ passage }}", _NO_YES),
    Instruction("According to the passage, {{ question }}? Passage: {{ passage }}", _NO_YES),
    Instruction("True or false: {{ question }}. Source: {{ passage }}", ("false", "true")),
  ],
  "copa": [
    Instruction("{{ premise }} What is the likelier {{ question }}? " + _OPTIONS, _CHOICES),
    Instruction("Pick the {{ question }} of this: {{ premise }} " + _OPTIONS, _CHOICES),
    Instruction(
      "{{ premise }} {{ 'Why?' if question == 'cause' else 'What happened next?' }}", _CHOICES
    ),
  ],
  "wic": [
    Instruction('Does "{{ word }}" mean the same in both? ' + _USES, _NO_YES),
    Instruction(
      'Is the sense of "{{ word }}" the same or different? ' + _USES, ("different", "same")
    ),
    Instruction('Would one definition of "{{ word }}" fit both uses? ' + _USES, _NO_YES),
  ],
  "scitldr": _SUMMARY,
  "cnn_dailymail": _SUMMARY,
  "multi30k_en_de": _translation("German"),
  "multi30k_en_fr": _translation("French"),
  "wmt_en_de": _translation("German"),
}


@checked
def instruction_tasks(
  held_out: str | Sequence[str] = (),
  clusters: Mapping[str, Sequence[str]] | None = None,
  *,
  source: str = "auto",
) -> list[Task]:
  """Built-in tasks under their instructions, for a mixture.

  The `held_out` clusters are only scored. `clusters` replaces tlx's own.
  """
  groups, held_out = clusters or CLUSTERS, [held_out] if isinstance(held_out, str) else held_out
  for cluster in held_out:
    if cluster not in groups:
      raise UserError(f"There is no cluster {cluster!r}. {suggest(cluster, groups)}")
  names = [name for own in groups.values() for name in own]
  if twice := sorted({name for name in names if names.count(name) > 1}):
    raise UserError(f"A task belongs to one cluster, and {listing(twice)} is in two.")
  pose = partial(_instructed, source=source)
  return [
    views.held_out(pose(name)) if cluster in held_out else pose(name)
    for cluster, own in groups.items()
    for name in own
  ]


def _instructed(name: str, source: str) -> Task:
  task = builtin(name, source=source)
  if not (instructions := INSTRUCTIONS.get(name) or INSTRUCTIONS.get(name.partition("_")[0])):
    raise UserError(f"tlx has no instructions for {name}. Write some, for data.instructed.")
  return instructed(task, instructions)
