import re

from tests.helpers import ROOT, logged_rows
from tlx.runs import Run


def test_the_python_pages_code_runs(tiny_folder, reviews, monkeypatch):
  monkeypatch.chdir(reviews.parent)
  blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
  page = {"__name__": "manual"}
  exec("\n".join(blocks).replace("google-t5/t5-small", str(tiny_folder)), page)
  row = logged_rows(page["result"])[-1]
  assert 0 < row["loss"] < row["nats"]
  assert row["embedding_size"] > 0
  assert 2 <= page["result"].metrics["answer_length"] <= 3


def test_every_setting_is_in_the_manual():
  page = (ROOT / "docs/configuration.md").read_text()
  assert [name for name in Run.__dataclass_fields__ if f"`{name}`" not in page] == []
