# preflab run instructgpt data=FILE ppo-ptx.pretraining=TEXT [model=NAME] [compare.evaluator=...]
# FILE has demonstrations, rankings and bare prompts, with their users. The default models need a GPU.
name: InstructGPT
about: >-
  The recipe of Ouyang et al. 2022: SFT on demonstrations, a reward model on rankings, and PPO with and without a loss on
  pretraining text. A model judges the replies here, where they had people do it.
model: Qwen/Qwen2.5-1.5B

stages:
  curate: {cap: 200}
  audit:
  sft: {template: chat, epochs: 2, batch_size: 32, lr: 1e-5, max_length: 2048}

arms:
  ppo: {labels: curate, method: ppo}
  # Their weight, 27.8, is for losses that are normalised otherwise.
  ppo-ptx: {labels: curate, method: ppo, pretraining: name-your-pretraining-text.jsonl, ptx_weight: 1}

methods:
  reward: {epochs: 1, batch_size: 64, lr: 9e-6, max_length: 2048}
  ppo: {beta: 0.02, batch_size: 512, minibatches: 8, passes: 1, schedule: constant, max_length: 2048, new_tokens: 512, snapshots: 2}

compare: {evaluator: "judge:Qwen/Qwen2.5-7B-Instruct", new_tokens: 512}
