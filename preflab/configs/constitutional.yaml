# preflab run constitutional data=RED_TEAM_PROMPTS helpful.data=HUMAN_LABELS [model=NAME]
# HUMAN_LABELS has people's votes on helpfulness, and demonstrations where there are any.
name: Constitutional AI
about: >-
  The model revises its own answers by a constitution and is fine-tuned on them. It then learns from model-labelled
  harmlessness together with people's votes on helpfulness, as in Bai et al. 2022, by PPO, and beside it by DPO.
model: Qwen/Qwen2.5-7B-Instruct

stages:
  prompts: {do: curate}
  helpful: {do: curate, data: name-your-helpful-data.jsonl}
  revise: {data: prompts, model: base, constitution: general}
  sft: {data: [revise, helpful], model: base, template: chat, lora: true, activation_checkpointing: true}
  sample: {data: prompts, model: sft, samples: 2}
  judge: {data: sample, model: base, constitution: general}
  audit: {data: judge}
  reward: &mixed
    data: [{path: judge, weight: 1}, {path: helpful, weight: 1}]
    lora: true
    activation_checkpointing: true
  dpo: *mixed
  ppo: {data: [prompts, helpful], reward: reward, lora: true, activation_checkpointing: true}
  samples: {data: prompts}
