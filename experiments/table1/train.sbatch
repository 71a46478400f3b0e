#!/usr/bin/env bash
# One seed for each array task, on 4 GPUs. A preempted job resumes by itself; after the time limit,
# submit it again.
#   sbatch --array=0-4 experiments/table1/train.sbatch experiments/table1/imagenet.toml
#SBATCH --job-name=topojax
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=192G
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

config=$1
seed=${SLURM_ARRAY_TASK_ID:-0}
# JAX gives each task the GPU of its local rank, so ask for as many tasks as GPUs, and bind none.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" topojax train --distributed \
    --config "$config" --seeds "$seed" --out "runs/$(basename "$config" .toml)/seed-$seed"
