#!/usr/bin/env bash
# Runs `disco reproduce` on a Ray cluster of the job's nodes. Submit it from the root of a checkout
# that they all see; its arguments go to that command. See docs/deployment.md.
#
#SBATCH --job-name=disco-nets
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${DISCO_STORE:?must name a shared folder or an s3:// address}"
export PATH=$PWD/.venv/bin:$PATH

# Only the environment carries the token, since other users can read command lines.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_ADDRESS=$HOSTNAME:6379

each_node=(srun --overlap --ntasks-per-node=1 --cpu-bind=none --export=ALL)

checkpoint_and_requeue() {
  # If a node fails to answer, its trials still have their last regular checkpoint.
  "${each_node[@]}" --kill-on-bad-exit=0 timeout 180 disco preempt || true
  scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap checkpoint_and_requeue USR1
trap 'jobs -pr | xargs -r kill' EXIT

# `ray symmetric-run` would hide a failure to start behind exit status 0.
ray start --head --block --port=6379 &
head_pid=$!
until ray health-check --address="$RAY_ADDRESS" &>/dev/null; do
  kill -0 "$head_pid" 2>/dev/null || { echo "Ray's head did not start" >&2; exit 1; }
  sleep 2
done

if ((workers = SLURM_JOB_NUM_NODES - 1)); then
  "${each_node[@]}" --nodes="$workers" --ntasks="$workers" --exclude="$SLURMD_NODENAME" \
    ray start --block --address="$RAY_ADDRESS" &
fi

# DVC's lock names a process of the last attempt, whose id another may have on this host.
if ((${SLURM_RESTART_COUNT:-0})); then
  rm -f .dvc/tmp/rwlock
fi

# Bash runs a trap during `wait`, but not during a command in the foreground.
disco reproduce "$@" &
wait $!
