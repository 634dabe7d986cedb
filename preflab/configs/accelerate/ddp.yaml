# accelerate launch --config_file ddp.yaml --num_processes GPUS -m preflab train dpo ...
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
mixed_precision: "no"  # preflab chooses its own, and keeps losses in float32
