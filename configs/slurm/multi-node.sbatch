#!/bin/bash
# Two nodes train with FSDP2, and a third serves vLLM. Every node runs a reward server on its spare cores.
# Run `murphy prepare RECIPE` on a login node first, and submit from the checkout, on a file system that all nodes see.
#SBATCH --nodes=3
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
set -euo pipefail

recipe=murphy-qwen3-4b
model=Qwen/Qwen3-4B
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
sampler=${nodes[-1]}
trainers=$((${#nodes[@]} - 1))
MURPHY_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export MURPHY_TOKEN HF_HUB_OFFLINE=1 WANDB_MODE=offline

srun --overlap --ntasks-per-node=1 --gres=none murphy serve --host 0.0.0.0 --port 8080 --workers 48 &
reward_urls=()
for node in "${nodes[@]}"; do reward_urls+=("http://$node:8080"); done

# Its development routes take no key, so keep it on the cluster's own network.
VLLM_SERVER_DEV_MODE=1 srun --overlap --nodes=1 --ntasks=1 --nodelist="$sampler" \
    vllm serve "$model" --host "$sampler" --port 8000 --data-parallel-size 8 --max-model-len 8192 \
    --logprobs-mode processed_logprobs --generation-config vllm --weight-transfer-config '{"backend": "nccl"}' \
    --worker-extension-cls murphy.rollout.checksum.WorkerExtension &

for url in "${reward_urls[@]}"; do
    curl --noproxy '*' --silent --fail --retry 60 --retry-delay 5 --retry-all-errors "$url/health"
done

# shellcheck disable=SC2016  # each node expands its own SLURM_NODEID
srun --overlap --job-name=train --nodes="$trainers" --ntasks-per-node=1 --exclude="$sampler" \
    bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file configs/accelerate/fsdp2.yaml --num_machines "$trainers" --num_processes $((8 * trainers)) \
    --main_process_ip "${nodes[0]}" --main_process_port 29500 \
    train_grpo.py --config "$recipe" --prompts_per_step 32 --reward_urls "${reward_urls[@]}" \
    --vllm_server_base_url "http://$sampler:8000" --vllm_server_timeout 1200 --vllm_sample_ahead &
training=$!

# Before the time limit, ask this node's ranks to save (they tell the others), then queue the same job again.
save_and_requeue() {
    pkill --signal USR1 --uid "$UID" --full -- '-u train_grpo.py'
    wait "$training" || true
    scontrol requeue "$SLURM_JOB_ID"
}
trap save_and_requeue USR1
wait "$training"
