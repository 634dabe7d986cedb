"""The default steps, batches and learning rate, and the options that override them."""

import math
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from transformers import LlamaConfig

import preflab
from preflab import Judgment, PreflabError, Record, Response, from_ranks
from preflab.models.rendering import TokenSequence
from preflab.trainers.examples import PAIR_DTYPE, Example
from preflab.trainers.subgroups import split_into_subgroups
from tests.tiny import make_model, make_tokenizer, save_model
from tests.trainers.helpers import create_pair, get_metric, record_objectives, run_trainer


def create_example(pairs):
    """Each response is one token, equal to its index. Each pair (a, b, p) has two votes, and a weight of 1 + a."""
    table = np.array([(a, b, p, 1 + a, 0, 2) for a, b, p in pairs], PAIR_DTYPE)
    sequences = [TokenSequence.from_parts([], [index]) for index in range(1 + table["b"].max())]
    return Example(sequences, table, vote_count=2 * len(pairs))


def create_ranking(prompt, response_count):
    responses = [Response(f" {index}") for index in range(response_count)]
    judgments = from_ranks({index: index for index in range(response_count)})
    return Record(prompt=prompt, responses=responses, judgments=judgments)


def create_uniform_pairs(count):
    return [create_pair(f"{index} The sky") for index in range(count)]


def create_good_bad_group(prompt, response_count, p, weight=1.0):
    """Half of the responses end in " good", and each of them beats each " bad" response with probability `p`."""
    responses = [Response(f" {index // 2}" + (" good", " bad")[index % 2]) for index in range(response_count)]
    pairs = product(range(0, response_count, 2), range(1, response_count, 2))
    return Record(prompt=prompt, responses=responses, judgments=[Judgment(a, b, p, weight=weight) for a, b in pairs])


@st.composite
def draw_labelled_pairs(draw):
    entries = st.tuples(st.integers(0, 11), st.integers(1, 9), st.sampled_from([0.0, 0.5, 1.0]))
    return [(a, a + offset, p) for a, offset, p in draw(st.lists(entries, min_size=1, max_size=80, unique=True))]


@given(draw_labelled_pairs(), st.integers(2, 8))
def test_subgroups_preserve_the_weight_of_every_label(pairs, max_responses):
    total_weights = dict.fromkeys(pairs, 0.0)
    for subgroup in split_into_subgroups(create_example(pairs), max_responses):
        for a, b, p, weight, *_ in subgroup.pairs.tolist():
            total_weights[subgroup.sequences[a].ids[0], subgroup.sequences[b].ids[0], p] += weight
    assert total_weights == pytest.approx({(a, b, p): 1 + a for a, b, p in pairs})


@given(draw_labelled_pairs(), st.integers(2, 8))
def test_subgroups_do_not_exceed_max_responses(pairs, max_responses):
    subgroups = split_into_subgroups(create_example(pairs), max_responses)
    assert max(len(subgroup.sequences) for subgroup in subgroups) <= max_responses


@given(draw_labelled_pairs(), st.integers(2, 8))
def test_subgroups_count_each_vote_once(pairs, max_responses):
    subgroups = split_into_subgroups(create_example(pairs), max_responses)
    assert sum(subgroup.vote_count for subgroup in subgroups) == 2 * len(pairs)


def test_complete_graph_is_covered_by_few_subgroups():
    # Four blocks of 8 give C(4, 2) = 6 subgroups of 16, which is the minimum.
    example = create_example([(a, b, 1.0) for a, b in combinations(range(32), 2)])
    assert len(list(split_into_subgroups(example, 16))) <= 7


def test_star_graph_fills_every_subgroup():
    example = create_example([(0, b, 1.0) for b in range(1, 1501)])
    assert [len(subgroup.pairs) for subgroup in split_into_subgroups(example, 16)] == [15] * 100


@pytest.mark.parametrize(
    ("pair_count", "options", "expected_step_count"),
    [
        (1, {}, 10),  # sqrt(100 / 1) = 10 epochs
        (80, {}, 30),  # 8 pairs per step, and round(sqrt(100 / 10)) = 3 epochs
        (1700, {}, 107),  # 16 pairs per step, and one epoch
        (80, {"epochs": 1}, 10),
        (80, {"batch_size": 20}, 20),  # sqrt(100 / 4) = 5 epochs
        (80, {"batch_size": 20, "epochs": 2}, 8),
        (80, {"batch_size": 20, "max_steps": 3}, 3),
        (80, {"batch_size": 20, "max_steps": 45}, 45),
        (80, {"batch_size": 20, "max_steps": 45, "epochs": 2}, 8),
    ],
)
def test_step_count(llama, pair_count, options, expected_step_count):
    plan = preflab.train_reward(create_uniform_pairs(pair_count), llama, dry_run=True, **options)
    assert plan.steps == expected_step_count


def test_max_steps_repeats_the_prompts_of_an_online_trainer(llama):
    assert preflab.train_grpo(create_uniform_pairs(3), llama, reward="regex:a", max_steps=7, dry_run=True).steps == 7


@pytest.fixture(scope="module", params=["reward", "dpo"])
def large_group_run(request, llama, tmp_path_factory):
    """The result and the objectives of a run in which one prompt is split into subgroups."""
    data = [create_ranking("a", 30), create_ranking("b", 5), create_pair()]
    with record_objectives() as objectives:
        result = run_trainer(request.param, data, llama, tmp_path_factory.mktemp("groups") / "model", epochs=1)
    return result, objectives


def test_no_step_exceeds_the_response_limit(large_group_run):
    result, objectives = large_group_run
    response_counts = [sum(len(example.sequences) for example in objective.examples) for objective in objectives]
    assert max(response_counts) == result.max_step_responses == 16


def test_subgroups_do_not_change_the_reported_counts(large_group_run):
    result, _ = large_group_run
    assert (result.prompts, result.labels) == (3, 435 + 10 + 1)


def test_very_large_group_doubles_the_response_limit(llama):
    plan = preflab.train_reward([create_ranking("a", 200)], llama, epochs=1, dry_run=True)
    assert plan.max_step_responses == 32
    assert 19900 / 496 <= plan.steps <= 200  # a step of 32 responses has at most 496 of the 19,900 pairs


@pytest.mark.parametrize(
    ("good_groups", "bad_groups", "expected_probability"),
    [  # groups are (prompt count, response count, weight); the probability is the good groups' share of the weight
        ((20, 2, 1.0), (2, 60, 1.0), 20 / 22),
        ((60, 2, 1.0), (40, 24, 1.0), 0.6),
        ((60, 16, 1.0), (20, 16, 1.0), 0.75),
        ((30, 16, 1.0), (90, 16, 0.1), 30 / 39),
    ],
)
def test_reward_model_learns_the_weighted_share_of_prompts(
    llama, tmp_path, good_groups, bad_groups, expected_probability
):
    rng = np.random.default_rng(0)

    def create_groups(prompt_count, response_count, weight, p):
        prompt_ids = rng.integers(10**6, size=prompt_count)
        return [create_good_bad_group(f"{prompt_id} The sky", response_count, p, weight) for prompt_id in prompt_ids]

    data = create_groups(*good_groups, p=1.0) + create_groups(*bad_groups, p=0.0)
    held_out = create_groups(40, 2, 1.0, p=1.0)
    result = preflab.train_reward(data, llama, tmp_path / "model", eval_data=held_out, lr=1e-4)
    assert expit(result.margins).mean() == pytest.approx(expected_probability, abs=0.07)


def test_excessive_max_steps_is_refused(llama):
    with pytest.raises(PreflabError, match=r"100,000,000 steps.*--epochs 1"):
        preflab.train_reward([create_pair()], llama, max_steps=10**8, dry_run=True)


def test_excessive_max_steps_is_accepted_as_an_upper_limit(llama):
    assert preflab.train_reward([create_pair()], llama, max_steps=10**8, epochs=1, dry_run=True).steps == 1


def test_explicit_batch_size_disables_subgroups(llama):
    data = [create_ranking(prompt, 30) for prompt in "abc"]
    plan = preflab.train_reward(data, llama, batch_size=1, epochs=1, dry_run=True)
    assert (plan.steps, plan.max_step_responses) == (3, None)


@pytest.mark.parametrize("seed", range(3))
def test_last_loss_is_not_dominated_by_a_low_weight_subgroup(llama, tmp_path, seed):
    data = [*create_uniform_pairs(40), create_good_bad_group("no", 80, 0.0)]
    assert preflab.train_reward(data, llama, tmp_path / "model", seed=seed, lr=1e-4).last_loss < 0.4


def test_every_seed_gets_the_same_number_of_epochs(llama):
    data = create_uniform_pairs(24) + [create_good_bad_group(f"{index} no", 32, 1.0) for index in range(7)]
    assert len({preflab.train_reward(data, llama, seed=seed, dry_run=True).epochs for seed in range(8)}) == 1


@pytest.mark.parametrize(
    ("schedule", "expected_decay"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [(1 + math.cos(math.pi * index / 4)) / 2 for index in range(4)]),
    ],
)
def test_learning_rate_follows_the_schedule(llama, tmp_path, schedule, expected_decay):
    options = {"lr": 1e-3, "max_steps": 6, "warmup": 0.34, "schedule": schedule}  # two warmup steps
    result = preflab.train_sft([create_pair()], llama, tmp_path / "model", **options)
    assert get_metric(result.history, "lr") == pytest.approx(1e-3 * np.array([1 / 3, 2 / 3, *expected_decay]))


@pytest.mark.parametrize(
    ("weight_scale", "lora", "expected_lr"), [(0.1, False, 3e-5), (0.02, False, 6e-6), (0.1, True, 3e-4)]
)
def test_default_learning_rate_is_proportional_to_the_weight_scale(tmp_path, weight_scale, lora, expected_lr):
    model = save_model(tmp_path, "llama", initializer_range=weight_scale)
    plan = preflab.train_reward([create_pair()], model, lora=lora, dry_run=True)
    assert plan.lr == pytest.approx(expected_lr, rel=0.03)


def test_sharded_checkpoint_gets_the_same_learning_rate(llama, tmp_path):
    make_model("llama").save_pretrained(tmp_path, max_shard_size="100KB")
    make_tokenizer().save_pretrained(tmp_path)
    expected_lr = preflab.train_sft([create_pair()], llama, dry_run=True).lr
    assert preflab.train_sft([create_pair()], tmp_path, dry_run=True).lr == expected_lr


@pytest.mark.parametrize(("hidden_size", "expected_lr"), [(4096, 5.9e-6), (8192, 4.1e-6)])  # 3e-4 * 1.25 / sqrt(size)
def test_learning_rate_of_a_large_model_needs_only_its_config(tmp_path, hidden_size, expected_lr):
    LlamaConfig(hidden_size=hidden_size).save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    assert preflab.train_reward([create_pair()], tmp_path, dry_run=True).lr == expected_lr


def test_default_options_learn_from_a_few_pairs(llama, tmp_path):
    held_out = [create_pair(f"{index} The grass") for index in range(10)]
    result = preflab.train_reward(create_uniform_pairs(16), llama, tmp_path / "model", eval_data=held_out)
    assert result.held_out["loss"].value < 0.5


EXPECTED_PLAN = (
    "10 steps (10 epochs over 4 prompts), each of at most 16 prompts and 16 responses, at a peak learning rate of 3e-05"
)


@pytest.fixture
def dpo_command(llama, tmp_path):
    preflab.import_data(create_uniform_pairs(4), tmp_path / "data.jsonl")
    return ["train", "dpo", tmp_path / "data.jsonl", "--model", llama, "--lr", "3e-5", "-o", tmp_path / "model"]


def test_dry_run_prints_the_plan(dpo_command, run_cli):
    assert EXPECTED_PLAN in run_cli(*dpo_command, "--dry-run").out


def test_run_logs_the_plan_first(dpo_command, run_cli):
    assert EXPECTED_PLAN in run_cli(*dpo_command).err.splitlines()[0]
