"""The trainers and the training loop that they share.

Each method has its own module: sft.py, reward_model.py, dpo.py, ppo.py and grpo.py.
run.py reads the data, plans the run and saves the model, and loop.py runs the steps.
"""
