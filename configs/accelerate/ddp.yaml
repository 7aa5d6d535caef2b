compute_environment: LOCAL_MACHINE
num_machines: 1
num_processes: 8
machine_rank: 0
mixed_precision: bf16
distributed_type: MULTI_GPU
