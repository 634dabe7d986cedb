# On each machine, with the data and the output on a file system that all of them see:
# accelerate launch --config_file multi-node.yaml --machine_rank N --main_process_ip ADDRESS -m preflab run ...
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16  # over all the machines
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"
