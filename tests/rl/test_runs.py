import dataclasses
import shutil

import jax
import numpy as np
import optax
import pytest

import tlx
from tests.helpers import assert_close, logged_rows
from tests.rl.problems import GO, STOP, StopEarly, StopOrGo
from tests.test_manual import blocks_of
from tlx import data, meta, models, rl, training, tuning
from tlx.config import files, strict
from tlx.core import meshes
from tlx.core.errors import UserError
from tlx.rl.actors import ACTED, ActingLearner
from tlx.rl.rollouts import Actor
from tlx.runs import Run
from tlx.runs.agent_blueprint import AgentBlueprint
from tlx.runs.agent_model import AgentModel
from tlx.runs.blueprint import Blueprint
from tlx.runs.kinds import make_job
from tlx.studies.keys import key_of

NETWORK, STEPS = models.Perceptron((8,)), 40
ENDS = rl.Suite({"go": StopOrGo(), "stop": StopEarly()})
IMPALA = Run(
  ENDS,
  network=NETWORK,
  agent=rl.Impala(entropy_weight=0.1, entropy_steps=30, unroll=5, lag=3),
  steps=STEPS,
  batch_size=8,
  learning_rate=0.05,
  checkpoint_every=20,
  eval_examples=20,
)


@pytest.fixture(scope="module")
def whole(_own_cache, tmp_path_factory):
  return tlx.train(IMPALA, tmp_path_factory.mktemp("whole"))


def at_random(shapes):
  rng = np.random.default_rng(0)
  return jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)


def loaded(run):
  return tlx.load(run, module="tests.rl.problems")


@pytest.mark.slow
def test_one_agent_learns_two_tasks(whole):
  assert whole.metrics["go/return"] > 2.3 and whole.metrics["stop/return"] > 0.8  # of 2.5 and 1
  first, second, *_, last = logged_rows(whole)
  assert last["tokens"] == STEPS * 8 * 5
  assert first["log_ratio"] < 1e-6 < 0.01 < second["log_ratio"]


def test_a_resumed_run_equals_an_uninterrupted_one(whole, tmp_path, log):
  folder = shutil.copytree(whole, tmp_path / "run")
  shutil.rmtree(folder / f"checkpoints/{STEPS}")
  (folder / "results.json").unlink()
  resumed = tlx.train(IMPALA, folder)
  assert "from step 20" in log.text and resumed.metrics == whole.metrics
  assert_close(loaded(resumed).params, loaded(whole).params, tolerance=0)


def test_a_loaded_agent_acts_and_other_commands_refuse_it(whole, tmp_path):
  model = loaded(whole)
  assert model.agent == IMPALA.agent
  for kind, move in enumerate((GO, STOP)):
    assert model.act([1, 0, 0, 0, *np.eye(2)[kind]], greedy=True)[0] == move
  for mistake, message in [
    (lambda: model.act([1.0]), r"shape \(6,\)"),
    (lambda: model.play([1.0]), "default_params"),
    (lambda: model.evaluate("tset"), "Did you mean 'test'"),
    (lambda: model.using(environment=rl.Maze()), "other observations"),
    (model.adapt, "no inner update"),
    (lambda: tlx.predict(model, ["text"]), "is an agent"),
    (lambda: tlx.export(model, tmp_path / "export"), "is an agent"),
  ]:
    with pytest.raises(UserError, match=message):
      mistake()


def test_actors_use_the_weights_of_lag_steps_ago():
  def loss(params, batch, context):
    """Its gradient is 1, and it reports the weight that the actors were given."""
    ones = batch["weights"]
    return meta.LossOutput(
      meta.Mean(params["w"] * ones, ones), {"w": meta.Mean(batch[ACTED], ones)}
    )

  learner = ActingLearner(
    *(loss, optax.sgd(1.0)),
    lag=3,
    first_actors=lambda: Actor(None, None, np.zeros(2, np.float32), None, {}),
    act=lambda behaviour, frozen, actors, batch: (actors, behaviour["w"] * batch["weights"]),
  )
  step, state, seen = jax.jit(learner.step), jax.jit(learner.init)({"w": np.float32(0)}), []
  for _ in range(7):
    state, metrics = step(state, {"weights": np.float32([1, 1, 0])}, None)  # a row of padding
    seen.append(metrics["w"].total.item() / 2)
  assert seen == [0, 0, 0, 0, -1, -2, -3]


def test_a_run_starts_from_another_under_a_tuner(whole):
  lora = tuning.LoRA(rank=2, targets="layer_*/kernel")
  parent, run = loaded(whole).params, dataclasses.replace(IMPALA, model=str(whole.folder))
  state = make_job(
    dataclasses.replace(run, tuner=lora, penalty=training.PullToStart())
  ).first_state()
  assert set(state.trainable["layer_0"]) == {"lora_a", "lora_b"}
  assert_close({**state.frozen, "policy": state.trainable["policy"]}, parent, tolerance=0)
  with pytest.raises(UserError, match="of the same shape"):
    make_job(dataclasses.replace(run, network=models.Perceptron((9,))))


def test_a_run_keeps_the_heads_that_fit(whole):
  job = make_job(dataclasses.replace(IMPALA, model=str(whole.folder), agent=rl.PolicyMAML()))
  actor = job.first_state().trainable["policy"]["actor"]
  assert_close(actor, loaded(whole).params["policy"]["actor"], tolerance=0)


def test_a_suites_interval_leaves_out_the_spread_between_its_kinds(whole):
  intervals = [whole.metrics[f"{kind}return_interval"] for kind in ("", "go/", "stop/")]
  assert intervals[0] == pytest.approx(np.hypot(*intervals[1:]) / 2, rel=0.06, abs=1e-6)


def test_a_task_keeps_its_fractions():
  run = Run(rl.Navigation(horizon=1, extent=1, speed=1e-6), agent=rl.Impala(), network=NETWORK)
  assert tlx.load(run).play([0.6, -0.8]).rewards == pytest.approx([-1], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
  "agent",
  [rl.RecurrentActorCritic(width=8), rl.PolicyMAML(estimator=rl.Unbiased()), rl.PolicyMAML()],
)
def test_each_other_agent_learns_to_go_on(agent, tmp_path):
  run = dataclasses.replace(IMPALA, data=StopOrGo(), agent=agent, steps=60)
  assert tlx.train(run, tmp_path).metrics["return"] > 2.3  # of 2.5


def test_a_recurrent_agent_acts_step_by_step_as_it_plays():
  agent = rl.RecurrentActorCritic(width=4, episodes=2)
  blueprint = AgentBlueprint.of(Blueprint(NETWORK), agent, StopOrGo(horizon=2))
  params = at_random(blueprint.shapes(mesh := meshes.make_mesh()))
  model = AgentModel(blueprint, params, mesh, models.Execution())
  rollout, mind, reward, ended = model.play(), None, 0, False
  critic = jax.device_get(model.params["policy"]["critic"])
  assert rollout.ended.sum() == 2
  for time, observation in enumerate(rollout.observations):
    _, mind = model.act(observation, mind, reward=reward, ended=ended)
    value = np.asarray(mind.memory.lstm.output) @ critic["kernel"] + critic["bias"]
    assert value == pytest.approx(rollout.values[time], abs=1e-6)
    mind = mind._replace(memory=mind.memory._replace(action=np.eye(2)[rollout.actions[time]]))
    reward, ended = rollout.rewards[time], rollout.ended[time]


def test_the_manuals_environment_is_adapted_to():
  exec(blocks_of("reinforcement.md", "python")[-1], page := {"__name__": __name__})
  before, after = (page[name].params["policy"] for name in ("start", "adapted"))
  assert after["actor"]["bias"][0] > before["actor"]["bias"][0] + 0.2  # towards the setting


@pytest.mark.parametrize("name", ["navigation", "bandits", "impala"])
def test_the_packaged_files_give_runs(name):
  with strict.parsed(files.read(files.find(f"runs/{name}.gin"))) as config:
    assert isinstance(config.build().agent, rl.Agent)
    config.check()


def test_a_study_tells_agents_and_environments_apart():
  others = [{"agent": rl.Impala(lag=1)}, {"data": rl.Suite(dict(reversed(ENDS.members.items())))}]
  runs = [dataclasses.replace(IMPALA, **changes) for changes in ({}, {}, *others)]
  assert len({key_of(run, {}) for run in runs}) == 3


@pytest.mark.parametrize(
  ("changes", "message"),
  [
    (lambda: {"epochs": 1, "steps": None}, "epochs does not apply"),
    (lambda: {"method": meta.MAML()}, "method does not apply"),
    (lambda: {"dropout": 0.3}, "dropout does not apply"),
    (lambda: {"agent": None}, "needs Run.agent"),
    (lambda: {"data": data.Sinusoids()}, "agent needs an environment"),
    (lambda: {"network": models.ConvNet()}, "no batch norm"),
    (lambda: {"batch_size": 7}, "a multiple"),
    (lambda: {"agent": rl.Impala(discount=1.5)}, "from 0 to 1"),
    (lambda: {"agent": rl.Impala(most_ratio=0.5)}, "at least most_trace"),
    (lambda: {"agent": rl.PolicyMAML(baseline="liner")}, "Did you mean 'linear'"),
    (lambda: {"agent": rl.PolicyMAML(rollouts=1)}, "at least 2"),
  ],
)
def test_a_mistake_is_refused_before_any_folder(changes, message, tmp_path):
  with pytest.raises(UserError, match=message):
    tlx.train(IMPALA, tmp_path / "run", **changes())
  assert not (tmp_path / "run").exists()
