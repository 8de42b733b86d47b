#!/usr/bin/env bash
# sbatch --nodes=4 examples/pods/slurm.sbatch train pretrain.gin --out /shared/run --mesh fsdp=32
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@300
set -euo pipefail

# Every node must see this folder, and the one given to --out.
export TLX_CACHE_DIR="${TLX_CACHE_DIR:-$PWD/tlx-cache}"
srun --kill-on-bad-exit tlx "$@"
