"""The settings of a cleaning, and the order of its steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tlx.core.checks import check_fields, require_at_least
from tlx.core.errors import UserError, suggest
from tlx.core.types import Place
from tlx.corpora import duplicates, heuristics, lists
from tlx.corpora.pages import Filter, Step

NAMES = (
  *("long_page", "domains", "urls", "duplicate_url", "long_word", "citation", "end_mark"),
  *("few_words", "lorem_ipsum", "javascript", "curly_bracket", "policy", "few_sentences"),
  *("duplicate_line", "duplicate_span", "language", "bad_words"),
)
_NEEDS = {"domains": "domains", "urls": "urls", "duplicate_span": "span", "bad_words": "bad_words"}
_WITHOUT_SPACES = ("ja", "th", "zh-cn", "zh-tw")


@dataclass(frozen=True)
class Rules:
  """By default, those of the released C4. The four settings that are None each add a rule."""

  skip: Sequence[str] = ()
  only: Sequence[str] | None = None
  max_characters: int = 190_000
  max_word_length: int = 1000
  min_words: int = 5
  min_sentences: int = 3
  language: str = "en"
  min_probability: float = 0.99
  span: int | None = None  # in sentences; the paper's is 3
  bad_words: Place | None = None
  domains: Place | None = None
  urls: Place | None = None

  def __post_init__(self) -> None:
    check_fields(self)
    sizes = ("max_characters", "max_word_length", "min_words", "min_sentences", "span")
    require_at_least(1, **{name: getattr(self, name) for name in sizes})
    if not 0 <= self.min_probability < 1:  # the detector is never quite certain
      raise UserError(f"min_probability must be from 0 to below 1, not {self.min_probability}.")
    for name in (*self.skip, *(self.only or ())):
      if name not in NAMES:
        raise UserError(f"Unknown rule {name!r}. {suggest(name, NAMES)}")
    for name, setting in _NEEDS.items():
      if name in (self.only or ()) and getattr(self, setting) is None:
        raise UserError(f"The rule {name} needs --{setting.replace('_', '-')}. Give that too.")

  def is_on(self, name: str) -> bool:
    if name in _NEEDS:  # giving its setting asks for it
      return name not in self.skip and getattr(self, _NEEDS[name]) is not None
    return name not in self.skip and (self.only is None or name in self.only)

  def needs_urls(self) -> bool:
    return self.is_on("domains") or self.is_on("urls")

  def steps(self) -> list[Step]:
    steps = [self._step(name) for name in NAMES if self.is_on(name)]
    repeats = [
      n for n, step in enumerate(steps) if step.name in ("duplicate_line", "duplicate_span")
    ]
    if repeats and self.is_on("few_sentences"):
      again = self._step("few_sentences")._replace(name="few_sentences_left")
      steps.insert(repeats[-1] + 1, again)
    return steps

  def _step(self, name: str) -> Step:
    def calling(function: Callable[..., list[str]], **settings: Any) -> Filter:
      return Filter(name, partial(function, **settings))

    match name:
      case "long_page":
        return calling(heuristics.long_page, most=self.max_characters)
      case "long_word":
        return calling(heuristics.long_word, most=self.max_word_length)
      case "few_words":
        return calling(heuristics.few_words, least=self.min_words)
      case "few_sentences":
        return calling(heuristics.few_sentences, least=self.min_sentences)
      case "duplicate_url":
        return duplicates.of_urls()
      case "duplicate_line":
        return duplicates.of_lines()
      case "duplicate_span":
        return duplicates.of_spans(self.span or 1)
      case "domains" | "urls":
        file = lists.ListFile.at(getattr(self, name), may_be_json=name == "domains")
        return calling(getattr(lists, name), file=file)
      case "bad_words":
        file = lists.ListFile.at(getattr(self, name))
        is_spaced = self.language not in _WITHOUT_SPACES
        return calling(lists.bad_words, file=file, whole_words=is_spaced)
      case "language":
        from tlx.corpora import languages

        if self.language not in (known := languages.known()):
          raise UserError(f"Unknown language {self.language!r}. Choose from: {', '.join(known)}.")
        return calling(languages.language, code=self.language, least=self.min_probability)
    return calling(getattr(heuristics, name))
