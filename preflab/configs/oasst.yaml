# preflab run oasst data=FILE, where FILE holds OpenAssistant's messages or trees.
# The model and the length limit suit two CPU cores and about 2,000 messages.
name: OpenAssistant
about: SFT, a reward model and DPO on replies that OpenAssistant's volunteers wrote and ranked.
model: EleutherAI/pythia-70m

stages:
  curate: {validation: 0.2, test: 0}
  sft: {max_length: 384}
  reward: {max_length: 384}
  dpo: {max_length: 384}
  samples: {prompts: 6, new_tokens: 64}
