from preflab import Record, Response
from preflab.rewards.parsing import parse_reward
from preflab.rewards.settings import RewardOptions


def compute_scores(reward, texts, *gold_answers, **options):
    record = Record(prompt="Well?", answers=list(gold_answers), responses=[*map(Response, texts)])
    scorer = parse_reward(reward, RewardOptions(**options)).create_scorer()
    return scorer([record]).tolist()
