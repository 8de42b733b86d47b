"""Each rule by itself, with answers worked out by hand."""

import itertools
import json

import pytest

import tlx
from tlx.cli.corpus_options import _RULES
from tlx.core.errors import UserError
from tlx.corpora import languages
from tlx.corpora.rules import NAMES
from tlx.corpora.sentences import split_sentences

GOOD = [
  "The harbour was quiet when the first boats came home.",
  "Nobody on the shore had expected them before the evening.",
  "They had caught more fish than the village could eat.",
]
GERMAN = [
  "Der Hafen war ruhig, als die ersten Boote nach Hause kamen.",
  "Niemand hatte sie vor dem Abend erwartet.",
  "Sie hatten mehr Fische gefangen, als das Dorf essen konnte.",
]


@pytest.fixture
def clean(tmp_path):
  """Gives the lines of each page that stays. A page is its lines, or a record."""
  numbers = itertools.count()

  def run(*pages, **rules):
    records = [page if isinstance(page, dict) else {"text": "\n".join(page)} for page in pages]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    for name in rules.keys() & {"bad_words", "domains", "urls"}:
      suffix = "json" if rules[name].startswith("{") else "txt"
      (tmp_path / f"{name}.{suffix}").write_text(rules[name], "utf-8")
      rules[name] = tmp_path / f"{name}.{suffix}"
    result = tlx.clean(tmp_path / "in.jsonl", out=tmp_path / str(next(numbers)), **rules)
    run.counts = result.counts
    rows = [line for file in result.files for line in file.read_bytes().splitlines()]
    return [json.loads(row)["text"].split("\n") for row in rows]

  return run


@pytest.mark.parametrize(
  ("rule", "line", "near_miss"),
  [
    ("long_word", f"A word of {'a' * 1001} letters is here.", f"A word of {'a' * 1000} is here."),
    ("end_mark", "This line has no mark at its end", 'She said that it was "the end"'),
    ("end_mark", "This line only trails away...", "Does this line end in a mark?"),
    ("few_words", "Only four words here.", "Five words are just enough."),
    ("javascript", "Please enable JavaScript to go on.", "The script was written in Java."),
    ("policy", "Read our Privacy Policy right now.", "Our policy on privacy is new."),
    ("policy", "This site uses cookies, as all do.", "This baker sells cookies, as all do."),
  ],
)
def test_a_rule_removes_its_line(clean, rule, line, near_miss):
  page = [*GOOD, line, near_miss]
  assert clean(page, skip=["language"]) == [[*GOOD, near_miss]]
  assert clean.counts[rule] == {"pages": 0, "lines": 1, "characters": len(line)}
  assert clean(page, skip=["language", rule]) == [page]


@pytest.mark.parametrize(
  ("rule", "page"),
  [
    ("long_page", [f"This is line {number} of a very long page." for number in range(5000)]),
    ("lorem_ipsum", [*GOOD, "It began with Lorem Ipsum as usual."]),
    ("curly_bracket", [*GOOD, "The code began with a { as usual."]),
    ("few_sentences", GOOD[:2]),
    ("language", GERMAN),
    ("language", ["1 2 3 4 5.", "2 3 4 5 6.", "3 4 5 6 7."]),
  ],
)
def test_a_rule_removes_its_page(clean, rule, page):
  assert clean(page) == []
  assert clean.counts[rule] == clean.counts["read"]
  assert clean(page, skip=[rule]) == [page]


def test_later_rules_see_only_the_lines_that_are_left(clean):
  assert clean([*GOOD, "function() {", "lorem ipsum", "Some javascript has a { in it."]) == [GOOD]


def test_citation_markers_are_cut_out(clean):
  marked = ["[1] One[23] two[] three[edit].[citation needed]", "[4]", "Other [things] stay."]
  assert clean(marked, only=["citation"]) == [["One two three.", "Other [things] stay."]]


def test_thresholds_can_be_set(clean):
  assert clean(["Aa bb cc.", "Aa bb."], only=["few_words"], min_words=3) == [["Aa bb cc."]]
  assert clean(["abc d", "a bcde"], only=["long_word"], max_word_length=3) == [["abc d"]]
  assert clean(["ab", "c"], ["ab", "cd"], only=["long_page"], max_characters=4) == [["ab", "c"]]
  assert clean(GOOD, min_sentences=4) == []
  assert clean([" ".join(GOOD)]) == [[" ".join(GOOD)]]
  assert clean(GOOD, GERMAN, language="de") == [GERMAN]
  mixed = [*GOOD[:2], *GERMAN[:1]]
  code, probability = languages.detect("\n".join(mixed))
  assert clean(mixed, language=code, min_probability=probability - 1e-9) == [mixed]
  assert clean(mixed, language=code, min_probability=probability + 1e-9) == []


def test_one_copy_of_a_line_stays_and_then_sentences_are_counted_again(clean):
  pages = [*GOOD, GOOD[0]], [GOOD[1].upper(), GOOD[2], "Everyone went to bed early that night."]
  assert clean(*pages) == [GOOD]
  assert clean.counts["duplicate_line"]["lines"] == 3
  assert clean.counts["few_sentences_left"]["pages"] == 1
  assert clean(*pages, skip=["few_sentences"]) == [GOOD, pages[1][2:]]


def test_one_copy_of_a_span_stays_wherever_its_lines_break(clean):
  first, two_of_them = ["Aa. Bb.", "Cc. Dd."], ["Aa. Bb. Ee."]
  second, twice = ["Xx. Aa.", "Bb.", "CC. Dd! Yy."], ["Oo. Qq. Rr. Oo. Qq. Rr."]
  kept = clean(first, second, two_of_them, twice, only=[], span=3)
  assert kept == [first, ["Xx.", "Dd! Yy."], two_of_them, ["Oo. Qq. Rr."]]
  assert clean(first, two_of_them, only=[], span=2) == [first, ["Ee."]]


def test_the_newest_page_of_a_url_stays(clean):
  pages = [
    {"text": "undated", "url": "a.org/x"},
    {"text": "old", "url": "http://www.a.org/x/", "timestamp": "2019-04-18T03:00:00+02:00"},
    {"text": "new", "url": "https://a.org/x?utm_source=b", "timestamp": "2019-04-18T02:00:00Z"},
    {"text": "as new", "url": "https://a.org/x", "timestamp": 1555552800},
    {"text": "another", "url": "https://a.org/x?page=2"},
    *({"text": "no url", "url": url} for url in ("", "", "NA", "NA", "N/A", "N/A")),
  ]
  assert clean(*pages, only=["duplicate_url"]) == [["new"], ["another"], *[["no url"]] * 6]


def test_bad_words_are_whole_words_in_any_case(clean):
  bad = ["Darn it.", "a (DARN)", "so blue moon", "x s&m", "look 🙈 here"]
  fine = ["darning socks", "undarn", "blue moons", "moon blue", "darn_it", "s&ms"]
  pages = [[line] for line in bad + fine]
  assert clean(*pages, only=[], bad_words="darn\r\n\nBlue moon \ns&m\n🙈") == pages[len(bad) :]
  assert clean(["これは馬鹿です"], ["これ"], only=[], bad_words="馬鹿", language="ja") == [["これ"]]


def at(*urls):
  return [{"text": url, "url": url} for url in urls]


def test_a_domain_covers_its_subdomains(clean):
  kept = ["https://www.news.org/a", "http://uk.NEWS.org:80/b", "http://blog.site.co.uk?c"]
  others = ["http://fakenews.org/", "http://news.org.cn/", "http://site.co.uk/news.org"]
  others += ["http://news.org@other.org/", "http://[broken"]
  listed = "News.org\nhttps://blog.site.co.uk/\n"
  assert clean(*at(*kept, *others), only=[], domains=listed) == [[url] for url in kept]


def test_realnews_own_list_names_subdomains(clean):
  listed = json.dumps({"all.org": True, "some.org": ["", "news"]})
  kept = ["http://any.all.org/", "http://www.some.org/", "http://news.some.org/"]
  assert clean(*at(*kept, "http://shop.some.org/"), only=[], domains=listed) == [[u] for u in kept]
  with pytest.raises(UserError, match="Map each domain"):
    clean(*at(*kept), domains='{"a.org": 3}')


def test_only_listed_urls_stay(clean):
  pages = at("https://www.a.org/x/", "http://a.org/y", "http://b.org/?ref=c", "http://c.org")
  assert clean(*pages, only=[], urls="http://a.org/x\nb.org\n") == [
    [pages[number]["url"]] for number in (0, 2)
  ]
  assert clean(*pages, only=[], urls="c.org\n") == [["http://c.org"]]  # the same file, changed


@pytest.mark.parametrize(
  "sentences",
  [
    ["Dr. Who met J. R. Smith in the U.S. Army.", "It cost $3.50!", "Why?", "12 left."],
    ['"Stop!" he said.', '"I will."', "(So he did.)", "Yahoo! rose, e.g. by 3."],
  ],
)
def test_sentences_end_where_a_reader_would_end_them(sentences):
  assert split_sentences(" ".join(sentences)) == sentences


def test_the_help_and_the_manual_name_every_rule(request):
  assert ", ".join(NAMES) in _RULES
  page = (request.config.rootpath / "docs/corpora.md").read_text()
  assert [name for name in NAMES if f"| `{name}` |" not in page] == []
