data: votes.jsonl
model: ./base
stages:
  reward: {precision: float32}
