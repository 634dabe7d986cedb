# accelerate launch --config_file fsdp.yaml --num_processes GPUS -m preflab train dpo ...
# For full fine-tuning: gradients and the optimiser's state are sharded, layer by layer. Other fsdp_ keys have no effect.
distributed_type: FSDP
num_machines: 1
num_processes: 8
mixed_precision: "no"
fsdp_config:
  fsdp_version: 2
  fsdp_reshard_after_forward: false
  fsdp_cpu_ram_efficient_loading: false
