# ZeRO-2: each process holds all the weights, and a share of the gradients and the optimizer's state.
# See docs/training.md.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2
deepspeed_config:
  zero_stage: 2
  zero3_init_flag: false
  gradient_accumulation_steps: 1
  offload_optimizer_device: none
  offload_param_device: none
