"""Folders of pictures and clips, through the commands."""

import itertools
import json

import jax
import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy
import soundfile

import tlx
from tests.helpers import assert_close, logged_rows, python, weights, write_csv
from tests.media import tiny
from tests.media.tiny import COLOURS, FAMILIES, TONES, clip, tiny_model, write_folder
from tlx import continual, data, meta, models, objectives, tuning
from tlx.cli import main
from tlx.core import selectors
from tlx.core.errors import UserError
from tlx.evaluation import metrics
from tlx.layers.convolution import RUNNING
from tlx.objectives import speech
from tlx.runs import Run, frozen_states
from tlx.runs.array_goals import Transcripts
from tlx.runs.kinds import make_job
from tlx.studies.keys import key_of

QUICKLY = {"batch_size": 8, "learning_rate": 0.01}


def statistics(model):
  return selectors.split(jax.device_get(model.params), RUNNING)[0]


def test_a_folder_is_learnt_scored_predicted_and_embedded(checkpoint, colours, tmp_path, capsys):
  run, dev = tmp_path / "run", colours["eval"]

  def command(*words):
    main(list(map(str, words)))
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

  files = ["--train", colours["train"], "--eval", dev, "--out", run]
  rate = ["--steps", 40, "--batch-size", 8, "--learning-rate", 0.01]
  (result,) = command("finetune", checkpoint("vit"), *files, *rate, "--tuning", "lora")
  assert result["accuracy"] == 1
  (scores,) = command("eval", run / "adapter.safetensors", "--data", dev)
  assert scores["loss"] == pytest.approx(result["loss"], rel=1e-4)
  rows = command("predict", run, dev)
  assert [row["prediction"] for row in rows] == [row["file"].split("/")[-2] for row in rows]

  command("embed", run, dev, "--out", tmp_path / "vectors.parquet")
  table = pyarrow.parquet.read_table(tmp_path / "vectors.parquet").to_pydict()
  assert table["file"] == [row["file"] for row in rows]
  command("export", run, tmp_path / "exported")
  last = tlx.embed(tmp_path / "exported", table["file"], layers=[0, -1], pooling="first")[:, 32:]
  assert_close(np.array(table["embedding"], "f4"), last)


def test_frozen_features_fit_a_head_and_change_nothing_else(checkpoint, colours, tmp_path):
  run = tlx.finetune(checkpoint("resnet"), **colours, tuning="frozen", out=tmp_path / "run")
  assert run.metrics["accuracy"] == 1
  assert_close(tlx.load(run).params["encoder"], tiny_model("resnet").params["encoder"], 0)
  adapter = run.folder / "adapter.safetensors"
  assert set(safetensors.numpy.load_file(adapter)) == {"readout/kernel", "readout/bias"}
  assert_close(tlx.load(adapter).params, tlx.load(run).params, 0)


@pytest.mark.slow
def test_statistics_change_only_when_the_run_says_so(checkpoint, colours, tmp_path):
  def trained(name, **options):
    options = {"steps": 1, "batch_size": 32, "train": colours["train"]} | options
    return tlx.finetune(checkpoint("resnet"), out=tmp_path / name, **options)

  first = tiny_model("resnet")
  assert_close(statistics(tlx.load(trained("plain", steps=3))), statistics(first), 0)

  run = trained("asked", train_statistics=True, tuning="residual_adapter")
  pictures = data.labelled_files(colours["train"]).read("train", data.Layout()).inputs
  pixels = np.array(data.media_files.as_examples(pictures, FAMILIES["resnet"], None).read())
  kernel = first.params["embedding"]["convolution"]["patches"]["kernel"].reshape(7, 7, 3, -1)
  seen = jax.lax.conv_general_dilated(
    FAMILIES["resnet"].standardised(pixels),
    *(kernel, (2, 2), [(3, 3)] * 2),
    dimension_numbers=("NHWC", "HWIO", "NHWC"),
  ).reshape(-1, 8)
  batch = {"mean": seen.mean(axis=0), "variance": seen.var(axis=0, ddof=1)}
  expected = jax.tree.map(
    lambda a, b: 0.9 * a + 0.1 * b, statistics(first)["embedding"]["norm"], batch
  )
  for place in (run, run.folder / "adapter.safetensors"):
    assert_close(statistics(tlx.load(place))["embedding"]["norm"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["statistics", "states", "units"])
def test_a_resumed_run_equals_an_uninterrupted_one(checkpoint, colours, tones, tmp_path, kind):
  def stop(step, model):
    if step == 4 and not (tmp_path / "stopped").exists():
      (tmp_path / "stopped").touch()
      raise KeyboardInterrupt

  def train(name, callbacks=()):
    options = QUICKLY | {"steps": 6, "checkpoint_every": 2, "log_every": 2, "callbacks": callbacks}
    options["out"] = tmp_path / name
    if kind == "statistics":
      return tlx.finetune(checkpoint("basic"), **colours, from_scratch=True, **options)
    if kind == "states":
      return tlx.finetune(checkpoint("wav2vec2"), **tones, tuning="superb", **options)
    bindings = ["objectives.SpeechUnits.units = 5", "objectives.SpeechUnits.overlapped = 0.9"]
    return tlx.pretrain(checkpoint("wav2vec2"), audio=tones["train"], bindings=bindings, **options)

  with pytest.raises(KeyboardInterrupt):
    train("resumed", [stop])
  assert weights(train("resumed")) == weights(train("whole"))


@pytest.mark.slow
def test_stored_states_train_as_computed_ones_do(checkpoint, tones, tmp_path, monkeypatch):
  def losses(name):
    options = QUICKLY | {"steps": 30, "tuning": "superb", "out": tmp_path / name}
    run = tlx.finetune(checkpoint("wav2vec2"), **tones, **options)
    assert run.metrics["accuracy"] == 1
    return [row["loss"] for row in logged_rows(run)]

  stored = losses("stored")
  monkeypatch.setattr(frozen_states, "MOST_BYTES", 0)
  np.testing.assert_allclose(losses("computed"), stored, rtol=1e-3)


@pytest.mark.slow
def test_transcripts_are_learnt_in_the_models_own_alphabet(checkpoint, tmp_path):
  rng, rows = np.random.default_rng(0), [("path", "text")]
  for number, tones in enumerate(itertools.product(TONES, repeat=3)):
    soundfile.write(tmp_path / f"{number}.wav", clip(" ".join(tones), rng), 16_000)
    rows.append((f"{number}.wav", " ".join(tone[0] for tone in tones)))
  rows = [
    row for row in rows if "l l" not in row[1] and "m m" not in row[1] and "h h" not in row[1]
  ]
  table, columns = write_csv(tmp_path / "clips.csv", rows), {"input": "path", "target": "text"}
  options = QUICKLY | {"steps": 600, "dropout": 0.0, "out": tmp_path / "run"}
  run = tlx.finetune(checkpoint("xls-r"), train=table, eval=table, **columns, **options)
  assert tlx.load(run).usage.labels == tlx.load(checkpoint("xls-r")).usage.labels
  assert (
    run.metrics["wer"] < 0.1 and tlx.eval(run, data=table, **columns)["wer"] == run.metrics["wer"]
  )
  assert next(tlx.predict_file(run, table, input="path"))["prediction"] == rows[1][1].upper()

  write_csv(table, [rows[0], ("0.wav", "l" * 30)])
  with pytest.raises(UserError, match=r"0\.wav has .* takes 59"):
    tlx.finetune(checkpoint("xls-r"), train=table, **columns, head="ctc", out=tmp_path / "long")


def test_the_ctc_loss_sums_over_every_alignment():
  goal, logits = Transcripts(("a", "", "b")), np.random.default_rng(0).normal(size=(1, 6, 3))
  chances = np.asarray(jax.nn.softmax(logits[0]))
  paths = (np.array(path) for path in itertools.product(range(3), repeat=5))
  total = sum(chances[range(5), p].prod() for p in paths if goal.decode(np.eye(3)[p]) == "aab")
  batch = {"targets": [[0, 0, 2, 0]], "letters": [3], "frames": [5], "weights": [1.0]}
  loss = goal.loss(None, jax.numpy.asarray(logits), {k: np.array(v) for k, v in batch.items()}).loss
  assert loss.value == pytest.approx(-np.log(total) / 3, rel=1e-4)


def test_the_best_checkpoint_has_the_lowest_error():
  names = ["loss", "rte/loss", "wer", "clips/cer", "mse", "perplexity", "accuracy", "answer", "f1"]
  assert list(map(metrics.is_error, names)) == [True] * 6 + [False] * 3


def test_labels_are_taken_for_what_they_are(checkpoint, colours, tmp_path, log):
  def job(family, labels, **settings):
    examples = data.labelled_arrays((tiny.examples(family, len(labels)), labels))
    return make_job(Run(examples, str(checkpoint(family)), **settings))

  few = data.labelled_files(write_folder(tmp_path / "speakers", TONES, 1))
  assert make_job(Run(few, str(checkpoint("wav2vec2")))).usage.labels == ("high", "low", "mid")
  assert "," in job("wav2vec2", ["oh,", "mi", "lo"]).usage.labels and "spell ','" in log.text
  with pytest.raises(UserError, match="both 'Cat' and 'cat'"):
    job("vit", ["Cat", "cat", "dog"] * 3)
  with pytest.raises(UserError, match="--head classify"):
    job("vit", np.linspace(0, 1, 12))
  with pytest.raises(UserError, match=r"as \[picture\]"):
    tlx.predict(checkpoint("vit"), tiny.examples("vit")[0])


def test_clips_in_memory_are_known_by_their_content():
  def key(middle):
    clips = [np.pad([middle], size).astype("f4") for size in (999, 1999)]
    return key_of(Run(data.labelled_arrays((clips, ["a", "b"])), network=FAMILIES["xls-r"]), {})

  assert key(0.1) == key(0.1) != key(0.2)


def test_error_rates_on_cases_worked_by_hand():
  scores = metrics.transcripts([["a b c"], ["d"]], ["a x c y", "d"])
  assert scores == pytest.approx({"wer": 2 / 4, "cer": 3 / 6, "accuracy": 0.5})
  turns = np.radians([0, 10, 100, 170])  # the second speaker's two clips are 70° apart
  vectors = np.stack([np.cos(turns), np.sin(turns)], axis=1)
  assert metrics.equal_error_rate(vectors, list("aabb")) == 0
  assert metrics.equal_error_rate(vectors, list("abab")) == pytest.approx(0.75)


def test_speech_units_mask_and_mix_as_configured():
  rng, objective = np.random.default_rng(0), objectives.SpeechUnits(overlapped=0.5, noisy=0)
  assert np.mean([objective.mask(500, rng) for _ in range(50)]) == pytest.approx(
    1 - 0.92**10, abs=0.02
  )
  assert all(0 < objective.mask(frames, rng).sum() < frames for frames in range(2, 12))
  own, other = np.ones(1000, "f4"), np.full(3000, -7, "f4")
  added = np.array([objective.mixed(own, lambda: other, rng) - own for _ in range(400)])
  shares, decibels = (added != 0).mean(axis=1), 20 * np.log10(-added.min(axis=1)[added.any(axis=1)])
  assert np.mean(shares > 0) == pytest.approx(0.5, abs=0.07) and shares.max() <= 0.5
  assert -5 <= decibels.min() < -4.5 < 4.5 < decibels.max() <= 5
  bands = speech.log_mels(clip("mid", rng), 16_000, 400, 160, 23).argmax(axis=1)
  assert set(bands) == {round(24 * np.log1p(1200 / 700) / np.log1p(8000 / 700)) - 1}


def test_a_masked_frame_is_hidden_and_its_target_is_the_clean_clips(tones):
  objective = objectives.SpeechUnits(units=3, span=2, overlapped=1.0)
  network = models.Wav2Vec2(**vars(FAMILIES["xls-r"]) | {"standardises": False})
  job = make_job(
    Run(data.speech(tones["train"], objective=objective), network=network, batch_size=4)
  )
  batch = job.batch_of(np.arange(4))
  for row, clean in enumerate(job.pool.inputs[np.arange(4)].read()):
    assert (batch["inputs"][row, : len(clean)] != clean).any()
    units = objective.targets(clean, job.goal._centres, network)
    np.testing.assert_array_equal(batch["targets"][row, : len(units)], units)
  model = job.model(job.first_state().params, job.exact)
  frame, changed = batch["masked"][0].argmax(), batch["inputs"].copy()
  changed[0, frame * network.hop + 20 : (frame + 1) * network.hop] = 5  # which no other frame reads
  assert_close(model.outputs_for(batch | {"inputs": changed}), model.outputs_for(batch), 0)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "method"), [("resnet", "protonet"), ("wav2vec2", "maml")])
def test_a_meta_learner_adapts_to_a_new_folder(checkpoint, tmp_path, family, method):
  classes = list(COLOURS if family == "resnet" else [*TONES, "low high"])
  train, few, new = (
    write_folder(tmp_path / name, own, 3, seed)
    for seed, (name, own) in enumerate(
      [("train", classes[2:]), ("few", classes[:2]), ("new", classes[:2])]
    )
  )
  options = {"ways": 2, "shots": 1, "steps": 2, "batch_size": 2, "method": method}
  run = tlx.meta_train(checkpoint(family), train=train, out=tmp_path / "run", **options)
  assert tlx.eval(run, data=new, examples=4)["accuracy"] > 0.5
  with pytest.raises(UserError, match="share the classes"):
    tlx.eval(run, data=train)
  adapted = tlx.adapt(run, support=few, out=tmp_path / "adapted")
  assert tlx.predict(adapted, new) == sorted(classes[:2] * 3)
  assert tlx.eval(adapted, data=new)["accuracy"] == 1 and tlx.embed(run, new).shape == (6, 32)


def test_an_episodes_features_have_one_length_however_large_the_models_are(checkpoint, colours):
  episodes = data.FewShot(data.labelled_files(colours["train"]), ways=2)
  model = tlx.load(Run(episodes, str(checkpoint("resnet")), method=meta.ProtoNet()))
  lengths = np.linalg.norm(tlx.embed(model, colours["eval"]), axis=1)
  assert lengths == pytest.approx(10**0.5, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["l2p", "podnet"])
def test_classes_of_pictures_are_learnt_in_sequence(checkpoint, colours, tmp_path, way):
  tasks = data.TaskSequence(data.by_classes(data.labelled_files(*colours.values())))
  if way == "l2p":
    how = {"tuner": tuning.PromptPool(2, size=4, top=2), "continual": continual.Rehearsal()}
  else:
    how = {"continual": [continual.Rehearsal(), continual.PODNet()]}
  model = str(checkpoint("vit" if way == "l2p" else "resnet"))
  run = tlx.train(Run(tasks, model, steps=40, **QUICKLY, **how), tmp_path / "run")
  assert run.metrics["accuracy"] == 1 == tlx.eval(run, data=colours["eval"])["accuracy"]
  if way == "l2p":  # only their own loss moves the keys
    plain = Run(tasks, model, steps=40, **QUICKLY, **how)
    keys = [tlx.load(each).params["encoder"]["prompt"]["keys"] for each in (run, plain)]
    assert np.abs(keys[0] - keys[1]).max() > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("family", ["resnet", "wav2vec2"])
def test_a_mesh_trains_as_one_device_does(checkpoint, colours, tones, tmp_path, family):
  files = (colours if family == "resnet" else tones)["train"]
  command = ["finetune", checkpoint(family), "--train", files, "--steps", 2, "--batch-size", 6]
  command += ["-b", "Run.dropout = 0.0", "-b", "Run.dtype = 'float32'"]
  command += ["-b", "Run.train_statistics = True"] * (family == "resnet")
  main([*map(str, command), "--out", str(tmp_path / "one")])
  mesh = ["--mesh", "data=2,fsdp=2,model=2", "--out", tmp_path / "many"]
  python("-m", "tlx", *command, *mesh, JAX_NUM_CPU_DEVICES="8")
  one, many = (logged_rows(tmp_path / name)[-1] for name in ("one", "many"))
  for name in ("loss", "gradient_norm"):
    assert many[name] == pytest.approx(one[name], rel=1e-4)


def test_a_changed_picture_is_another_run(checkpoint, tmp_path):
  def identity():
    run = Run(data.labelled_files(tmp_path / "a"), str(checkpoint("vit")))
    return key_of(run, {}), make_job(run).identity()["data"]

  write_folder(tmp_path / "a", ["red", "blue"], 1)
  before = identity()
  assert identity() == before
  (write_folder(tmp_path / "b", ["red"], 1, seed=5) / "red/0.png").replace(tmp_path / "a/red/0.png")
  assert all(old != new for old, new in zip(before, identity(), strict=True))


@pytest.mark.parametrize(
  ("family", "options", "message"),
  [
    ("vit", {"image_size": 10}, "multiple of 4"),
    ("vit", {"train_statistics": True}, "batch norm"),
    ("vit", {"tuning": "residual_adapter"}, "need a ResNet"),
    ("vit", {"input_length": 64}, "for text models"),
    ("vit", {"prefix": "look:"}, "--prefix does not apply"),
    ("vit", {"head": "ctc"}, "only the head 'classify'"),
    ("resnet", {"tuning": "prefix"}, "needs a transformer"),
    ("wav2vec2", {}, r"0\.png: it is not WAV"),
    (None, {}, "is a text model"),
  ],
)
def test_mistakes_are_named(checkpoint, tiny_folder, colours, tmp_path, family, options, message):
  with pytest.raises(UserError, match=message):
    tlx.finetune(
      checkpoint(family) if family else tiny_folder, **colours, out=tmp_path / "a", **options
    )
  assert not (tmp_path / "a").exists()
