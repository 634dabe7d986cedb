# preflab run comparison data=FILE [model=NAME] [budget=VOTES] [seeds=0,1,2]
# FILE has your prompts with people's votes. With LoRA, this is sized for a model of 1 to 8B parameters on one GPU.
name: RLHF, DPO and RLAIF on your data
about: >-
  People's votes and a model's labels on the same pairs, in equal number, each turned into a policy from the same start.
  The evaluator is a judge that no arm learned from.
model: Qwen/Qwen2.5-3B-Instruct

# The model is the SFT start. An `sft` stage on these votes would pass them to every arm, outside the budget.
stages:
  curate: {test: 0.1}
  judge: {model: Qwen/Qwen2.5-7B-Instruct, constitution: general}
  audit:

labels:
  people: curate
  ai: {path: judge, votes_by: model}

arms:
  rlhf: {labels: people, method: ppo}
  dpo: {labels: people, method: dpo}
  rlaif: {labels: ai, method: ppo}
  best-of-4: {labels: people, method: best-of-n, n: 4}

methods:
  reward: {template: chat, lora: true, activation_checkpointing: true}
  dpo: {template: chat, lora: true, activation_checkpointing: true, snapshots: 2}
  ppo: {template: chat, lora: true, activation_checkpointing: true, snapshots: 2, minibatches: 2, epochs: 1, max_steps: 500}

compare: {evaluator: "judge:microsoft/Phi-3.5-mini-instruct", margin: 0.03}
