"""Runs, data and token stores on `gs://` paths. Each client is a process aimed at a stand-in."""

import gzip
import json
import signal

import pytest

import tlx
from tests.helpers import assert_close, weights
from tests.models.test_t5x import write_t5x
from tests.pods.bucket import Bucket
from tests.pods.cluster import PATIENCE, Host, run_pod, running, wait_until
from tlx.core import paths
from tlx.core.errors import UserError


@pytest.fixture
def bucket(reviews, tiny_folder):
  with Bucket() as bucket:
    bucket.put("data/reviews.csv.gz", gzip.compress(reviews.read_bytes()))
    for file in tiny_folder.iterdir():
      bucket.put(f"model/{file.name}", file.read_bytes())
    yield bucket
    bucket.shutdown()


@pytest.fixture
def variables(bucket, tmp_path):
  return bucket.variables(tmp_path / "home") | {"TLX_HOST_TIMEOUT": "5"}


def download(bucket, prefix, folder):
  for name, content in list(bucket.objects.items()):
    if name.startswith(prefix) and not name.endswith("/"):
      (path := folder / name.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
      path.write_bytes(content)
  return folder


def finetuning(steps, *more):
  table = "--train gs://bucket/data/reviews.csv.gz --input text --target label --batch-size 8"
  line = f"-m tlx finetune gs://bucket/model {table} --steps {steps} --out gs://bucket/run"
  return [*line.split(), *more]


@pytest.mark.slow
def test_a_run_in_a_bucket_is_locked_resumes_and_is_used(bucket, variables, finetune, tmp_path):
  with running([Host(finetuning(40, "--checkpoint-every", 2), **variables)]) as (first,):
    wait_until(lambda: "run/checkpoints/6.partial" in bucket.objects, [first])
  (largest, *_) = sorted(
    (name for name in bucket.objects if name.startswith("run/checkpoints/4/params")),
    key=lambda name: -len(bucket.objects[name]),
  )
  bucket.put(largest, bucket.objects[largest][:-1])

  second = Host(finetuning(40, "--checkpoint-every", 15), **variables)
  second.succeed()
  for fact in ("whether another run is writing", "Checkpoint 4 is damaged", "from step 2"):
    assert fact in second.log
  copy, whole = download(bucket, "run/", tmp_path / "copy"), finetune(steps=40)
  assert weights(copy) == weights(whole)
  assert sorted(path.name[:9] for path in copy.glob("checkpoints/*")) == ["30", "4.damaged", "40"]
  rows = (copy / "metrics.jsonl").read_text().splitlines()
  assert [json.loads(row)["step"] for row in rows] == [1, 2, 10, 15, 20, 30, 40]
  assert list(copy.glob("tensorboard/events.*")) and (copy / "config.gin").exists()

  uses = """
import sys, tlx
print(tlx.predict("gs://bucket/run", ["good", "bad"]), "tensorflow" in sys.modules)
tlx.export("gs://bucket/run", "gs://bucket/exported")
"""
  answers = tlx.predict(whole, ["good", "bad"])
  assert Host(["-c", uses], **variables).succeed() == f"{answers} False\n"
  assert weights(download(bucket, "exported/", tmp_path / "exported")) == weights(whole)


@pytest.mark.slow
def test_a_live_run_keeps_its_bucket_folder_and_a_silent_one_loses_it(variables):
  with running([Host(finetuning(10**7, "--checkpoint-every", 10**7), **variables)]) as hosts:
    wait_until(lambda: "Step 1 " in hosts[0].log, hosts)
    hosts.append(refused := Host(finetuning(10**7), **variables))
    assert refused.wait(PATIENCE) == 2
    assert "Another run is writing gs://bucket/run" in refused.log

    hosts[0].send_signal(signal.SIGSTOP)
    Host(finetuning(2), **variables).succeed()
    hosts[0].send_signal(signal.SIGCONT)
    assert hosts[0].wait(PATIENCE) == 1
    assert "has taken over" in hosts[0].log


@pytest.mark.slow
def test_hosts_with_no_disk_in_common_share_a_store_and_a_run(bucket, tiny_folder, tmp_path):
  texts = []
  for number in range(4):
    (path := tmp_path / f"{number}.txt").write_text(" ".join(map(str, range(number, 900, 4))))
    bucket.put(f"text/{path.name}", path.read_bytes())
    texts.append(path)
  line = "-m tlx pretrain gs://bucket/model --out gs://bucket/run --steps 3 --input-length 32"
  line += " --batch-size 4 --mesh fsdp=2 -b Run.dtype='float32' --text"
  args = [*line.split(), *(f"gs://bucket/text/{path.name}" for path in texts)]
  run_pod(
    2,
    args,
    each=lambda number: bucket.variables(tmp_path / f"home {number}"),
    TLX_CACHE_DIR="gs://bucket/cache",
  )
  assert sorted(name for name in bucket.downloads if name.startswith("text/")) == [
    f"text/{path.name}" for path in texts
  ]
  settings = {"steps": 3, "input_length": 32, "batch_size": 4, "dtype": "float32"}
  alone = tlx.pretrain(tiny_folder, text=texts, out=tmp_path / "alone", **settings)
  copy = download(bucket, "run/", tmp_path / "copy")
  assert_close(tlx.load(copy).params, tlx.load(alone).params)


@pytest.mark.slow
def test_gin_files_data_sets_adapters_and_t5x_are_read_there(
  bucket, variables, finetune, tiny_folder, tmp_path
):
  write_t5x(tiny_folder, tmp_path / "t5x/checkpoint_3")
  tuned = finetune("lora", tuning="lora")
  for file in [*(tmp_path / "t5x").rglob("*"), tuned.folder / "adapter.safetensors"]:
    if file.is_file():
      bucket.put(str(file.relative_to(tmp_path)), file.read_bytes())
  bucket.put("data/glue/SST-2/train.tsv", b"sentence\tlabel\ngood\t1\nbad\t0\nthe film\t1\n")
  bucket.put("run.gin", b"include 'runs/finetune.gin'")
  uses = f"""
import tlx
print(tlx.inspect("gs://bucket/run.gin", model="gs://bucket/t5x").tasks["sst2"].examples)
tlx.export("gs://bucket/t5x", "{tmp_path}/from t5x")
tlx.export("gs://bucket/lora/adapter.safetensors", "{tmp_path}/merged")
"""
  assert Host(["-c", uses], **variables, TLX_DATA_DIR="gs://bucket/data").succeed() == "3\n"
  assert weights(tmp_path / "from t5x") == weights(tiny_folder)
  assert weights(tmp_path / "merged") == weights(tuned)


def test_other_kinds_of_address_are_refused(finetune):
  with pytest.raises(UserError, match="not a local path or a gs:// one"):
    finetune(train="ftp://127.0.0.1/reviews.csv")
  with pytest.raises(UserError, match=r"holds '\['"):
    paths.as_path("gs://bucket/run[1]")
