# A 135M model learns to write small Python functions, on two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct

tasks: generated:train
eval_tasks: generated:held_out
eval_samples: 3
eval_steps: 5

# Write, run the prompt's example, and fix once.
agent: builtin
max_turns: 2
# These answers are one line long. For other tasks, raise this and token_budget.
max_completion_length: 40
temperature: 0.8

max_steps: 15
groups_per_step: 4
num_generations: 8
max_staleness: 1
learning_rate: 4.0e-5

# Small micro-batches keep memory low without recomputing activations.
token_budget: 512
max_concurrent_rollouts: 32
activation_checkpointing: false

save_total_limit: 1
save_only_model: true
