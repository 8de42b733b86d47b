"""Models of images and audio against `transformers`, from the files on."""

import dataclasses
import tarfile

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import tlx
from tests.media.conftest import checkpoint  # noqa: F401
from tests.media.tiny import FAMILIES
from tlx.data.media_files import as_examples

pytestmark = pytest.mark.slow
PUBLISHED = ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/wav2vec2-base-960h"]


@pytest.fixture
def pictures(data_dir, tmp_path):
  """A photograph, another in grey and on its side, and one of CIFAR-10's."""
  first, second = load_sample_images().filenames
  exif = Image.Exif()
  exif[0x0112] = 6
  Image.open(second).convert("L").save(tmp_path / "turned.jpg", exif=exif)
  Image.fromarray(np.load(data_dir / "cifar10/test.npz")["images"][0]).save(tmp_path / "small.png")
  return [first, str(tmp_path / "turned.jpg"), str(tmp_path / "small.png")]


@pytest.fixture
def clips(data_dir, tmp_path):
  """Spoken digits at 8 kHz, and beside each, its samples at the models' rate."""
  names = [f"recordings/{name}.wav" for name in ("7_jackson_0", "3_theo_1", "9_lucas_2")]
  with tarfile.open(data_dir / "fsdd/recordings.tar.gz") as archive:
    archive.extractall(tmp_path, names, filter="data")
  files = [str(tmp_path / name) for name in names]
  for file, samples in zip(files, as_examples(files, FAMILIES["xls-r"], None).read(), strict=True):
    np.save(f"{file}.npy", samples)
  return files


def in_float64(model, file):
  clip = np.load(f"{file}.npy").astype(float)
  batch = {"inputs": clip[None], "lengths": np.array([len(clip)]), "weights": np.ones(1)}
  with jax.enable_x64():
    params = jax.tree.map(lambda leaf: np.asarray(leaf, float), model.params)
    return dataclasses.replace(model, params=params).outputs_for(batch)[0]


def test_outputs_match_from_the_files_on(ask_jobs, checkpoint, pictures, clips, tmp_path):  # noqa: F811
  names = [*PUBLISHED, *(str(checkpoint(name)) for name in FAMILIES)]
  jobs = [{"name": name, "files": pictures} for name in names]
  for number, job in enumerate(jobs):
    if "wav2vec2" in job["name"] or "xls-r" in job["name"]:
      job["files"] = [f"{file}.npy" for file in clips]
    if job["name"] not in PUBLISHED:  # as this version of transformers writes it
      job["resave"] = tmp_path / str(number)
  for job, answer in zip(jobs, ask_jobs(jobs, "media_outputs.py"), strict=True):
    model = tlx.load(job.get("resave", job["name"]))
    files = clips if "texts" in answer else pictures
    # On these clips, transformers' own two kinds of attention differ by 2e-3 in float32.
    exact = answer.get("in_float64", answer["logits"])
    logits = np.vstack(model.outputs(files))
    assert np.abs(logits - answer["logits"]).max() < (3e-3 if job["name"] == PUBLISHED[2] else 1e-3)
    gap = np.abs(logits - exact).max()
    print(job["name"], gap)
    odd = [name for name in answer["odd"] if not name.endswith(("_spec_embed", "_tracked"))]
    assert gap < 1e-3 and not odd
    if "resave" in job:
      second = tlx.embed(model, files, layers=1, pooling="mean")
      np.testing.assert_allclose(second, answer["second"], atol=1e-3)
      continue
    rounded = np.vstack(tlx.load(job["name"], dtype="bfloat16").outputs(files))
    print("in bfloat16", error := np.abs(rounded - exact).max() / exact.std())
    assert error < 0.6
    if "texts" in answer:
      assert model.predict(files) == answer["texts"].tolist()
      first = in_float64(model, files[0])
      np.testing.assert_allclose(first, exact[: len(first)], atol=1e-6)
