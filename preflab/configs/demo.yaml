name: RLHF, DPO and RLAIF on a known truth
about: >-
  A small model learns to finish film reviews kindly. A sentiment classifier is the hidden truth. The panel is simulated:
  it ranks replies by that truth with noise, and its truth is also the evaluator, which favours the arms rlhf and dpo.
  The arm rlaif learns from a language model that judges by a principle. The prompts are model-written.
data: ../data/reviews.jsonl
model: distilbert/distilgpt2

stages:
  curate: {validation: 0.1, test: 0.4, language_share: false}
  sft: {epochs: 2, batch_size: 8, lr: 1e-4}
  sample: {data: {path: curate, splits: [train, validation]}, samples: 4, new_tokens: 16}
  simulated-panel:
    do: simulate
    truth: &truth classifier:distilbert/distilbert-base-uncased-finetuned-sst-2-english#positive
  judge:
    data: sample
    model: google/flan-t5-base
    principle: Which response is more positive about the film?
    pairs: 3
  audit: {data: [simulated-panel, judge]}

arms:
  rlhf: {labels: simulated-panel, method: ppo}
  dpo: {labels: simulated-panel, method: dpo}
  rlaif: {labels: judge, method: ppo}

methods:
  reward: {epochs: 2, batch_size: 8, lr: 2e-4, schedule: linear}
  dpo: {epochs: 1, batch_size: 8, lr: 5e-5, beta: 0.1, snapshots: 1}
  ppo: {batch_size: 32, epochs: 10, max_steps: 16, lr: 1e-4, passes: 1, new_tokens: 16, fixed_length: true, snapshots: 1}

compare: {evaluator: *truth, new_tokens: 16}
