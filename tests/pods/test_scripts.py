"""The launch scripts, with stand-ins for the programs that they call."""

import os
import subprocess

from tests.helpers import ROOT

ARGUMENTS = ["train", "my run.gin", "-b", "Run.dtype = 'float32'; $(false)"]


def launch(script, folder, stand_ins, **variables):
  for name, body in stand_ins.items():
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{body}\n")
    path.chmod(0o755)
  env = {"PATH": f"{folder}:{os.defpath}", **variables}
  command = [ROOT / "examples/pods" / script, *ARGUMENTS]
  return subprocess.check_output(command, cwd=folder, env=env, text=True).splitlines()


def test_the_slurm_script_passes_on_its_arguments_and_a_shared_cache(tmp_path):
  stand_ins = {"srun": 'shift; "$@"', "tlx": 'printf "%s\\n" "$TLX_CACHE_DIR" "$@"'}
  assert launch("slurm.sbatch", tmp_path, stand_ins) == [f"{tmp_path}/tlx-cache", *ARGUMENTS]


def test_the_tpu_script_passes_on_its_arguments_as_text(tmp_path):
  stand_ins = {
    "python3": 'if [[ $3 == wheel ]]; then touch "$7/tlx-0-py3-none-any.whl"; fi',
    "gcloud": 'if [[ $4 == ssh ]]; then bash -c "${@: -1}"; fi',
    "tlx-env/bin/tlx": 'printf "%s\\n" "$TLX_CACHE_DIR" "$@"',
  }
  variables = {"TPU": "pod", "ZONE": "zone", "TLX_CACHE_DIR": "gs://bucket/a cache"}
  assert launch("tpu.sh", tmp_path, stand_ins, **variables) == ["gs://bucket/a cache", *ARGUMENTS]
