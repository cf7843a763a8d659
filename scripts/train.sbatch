#!/bin/bash
# Training on several nodes, in as many jobs as it takes. With heptrkx on the PATH:
#   sbatch scripts/train.sbatch configs/trackml.yaml --set data.train=... --set output.dir=...
# Options given to sbatch override the lines below; add --gpus-per-node for GPUs.
#SBATCH --job-name=heptrkx
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
# Every rank gets SIGUSR1 five minutes before the limit, so the job checkpoints and ends.
#SBATCH --signal=USR1@300
# A job that is pre-empted, or loses a node, goes back into the queue and resumes.
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

summary=$(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit heptrkx train --json "$@")
echo "$summary"

# Slurm does not requeue a job that ends by itself, so ask for it.
if [[ $summary == *'"stopped_by": "SIGUSR1"'* ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
