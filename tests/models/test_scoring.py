import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from preflab.models.device import DeviceConfig
from preflab.models.rendering import TokenSequence
from preflab.models.scoring.attention import PACKED_ARCHITECTURES
from preflab.models.scoring.prefix_tree import build_tree, count_tree_tokens
from preflab.models.scoring.scorer import Scorer
from tests.models.helpers import CPU, make_sequences
from tests.tiny import assert_same_gradients, compute_reference_logprob, flatten_gradients, make_model

TOKEN_ROWS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8)


def compute_reference_values(model, head, sequences):
    """One ordinary forward pass for each sequence."""
    if head == "policy":
        return torch.stack([compute_reference_logprob(model, row.ids, row.loss_mask) for row in sequences])
    return torch.cat([model(torch.as_tensor(row.ids).long()[None]).logits[0] for row in sequences])


def assert_scorer_equals_reference(architecture, head, *, is_packed, is_checkpointed=False, **config_overrides):
    """Compare both the values and the gradients."""
    model, reference = (make_model(architecture, head, pad_token_id=2, **config_overrides) for _ in range(2))
    scorer = Scorer(model, head, CPU)
    if is_checkpointed:
        scorer.checkpoint_activations()
    sequences = make_sequences()
    expected = compute_reference_values(reference, head, sequences)
    actual = scorer(scorer.collate_batch(sequences))
    loss_weights = torch.linspace(-1, 2, len(sequences))
    (expected @ loss_weights).backward()
    (actual @ loss_weights).backward()

    assert scorer.is_packed == is_packed
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-4)
    assert_same_gradients(flatten_gradients(scorer), flatten_gradients(reference))


@pytest.fixture(params=["AVX2", "AVX512"])
def cpu_capability(request, monkeypatch):
    """Select each of the two implementations of linear layers."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)


@pytest.mark.parametrize("head", ["policy", "reward"])
@pytest.mark.parametrize("architecture", sorted(PACKED_ARCHITECTURES))
def test_prefix_tree_pass_equals_reference(architecture, head):
    assert_scorer_equals_reference(architecture, head, is_packed=True)


@pytest.mark.parametrize(
    ("architecture", "head"), [("bloom", "policy"), ("bloom", "reward"), ("opt", "policy"), ("bert", "reward")]
)
def test_padded_fallback_equals_reference(architecture, head):
    assert_scorer_equals_reference(architecture, head, is_packed=False)


@pytest.mark.parametrize(("rope_type", "is_packed"), [("linear", True), ("yarn", True), ("dynamic", False)])
def test_scaled_rope_equals_reference(rope_type, is_packed):
    rope_parameters = {"rope_type": rope_type, "factor": 2.0, "rope_theta": 1e4}
    assert_scorer_equals_reference("llama", "policy", is_packed=is_packed, rope_parameters=rope_parameters)


@pytest.mark.parametrize("head", ["policy", "reward"])
def test_activation_checkpointing_equals_reference(head):
    assert_scorer_equals_reference("mistral", head, is_packed=True, is_checkpointed=True)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_chunked_output_head_equals_reference(architecture, monkeypatch):
    monkeypatch.setattr(DeviceConfig, "max_logit_count", 320 * 7)
    assert_scorer_equals_reference(architecture, "policy", is_packed=True)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_linear_kernel_equals_reference(architecture, cpu_capability):
    assert_scorer_equals_reference(architecture, "policy", is_packed=True)


def make_lora_models(architecture, **lora_options):
    """Two equal models with a nonzero adapter."""
    options = {"r": 4, "lora_alpha": 12, "target_modules": "all-linear", "init_lora_weights": False} | lora_options
    return [get_peft_model(make_model(architecture), LoraConfig(**options)).eval() for _ in range(2)]


@pytest.mark.parametrize(
    ("architecture", "lora_options"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True}),
        ("llama", {"use_dora": True}),
        ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"up_proj": 3}}),
        ("llama", {"target_modules": ["embed_tokens", "lm_head"], "modules_to_save": ["norm"]}),
        ("llama", {"target_modules": [], "target_parameters": ["up_proj.weight"]}),
        ("gpt2", {"fan_in_fan_out": True}),
        ("gpt_neox", {"lora_bias": True}),
        ("gpt_neox", {"bias": "all"}),
    ],
    ids=str,
)
def test_lora_kernel_equals_peft(architecture, lora_options, cpu_capability):
    model, reference = make_lora_models(architecture, **lora_options)
    scorer = Scorer(model, "policy", CPU)
    actual = scorer(scorer.collate_batch(make_sequences()))
    expected = compute_reference_values(reference, "policy", make_sequences())
    (actual.sum() + expected.sum()).backward()

    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-3)
    assert_same_gradients(flatten_gradients(scorer), flatten_gradients(reference))


@pytest.mark.parametrize("method_name", ["disable_adapter_layers", "merge_adapter"])
def test_lora_kernel_respects_adapter_state(method_name):
    model, reference = make_lora_models("llama")
    scorer = Scorer(model, "policy", CPU)
    for peft_model in (model, reference):
        getattr(peft_model.base_model, method_name)()
    sequences = make_sequences()[:2]
    expected = compute_reference_values(reference, "policy", sequences)
    torch.testing.assert_close(scorer(scorer.collate_batch(sequences)), expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2"])
def test_patched_model_generates_with_padding_mask(architecture):
    input_ids = torch.tensor([[9, 9, 9, 5, 6], [4, 5, 6, 7, 8]])
    options = {"attention_mask": (input_ids != 9).long(), "max_new_tokens": 12, "do_sample": False, "pad_token_id": 9}
    actual = Scorer(make_model(architecture), "policy", CPU).model.generate(input_ids, **options)
    assert torch.equal(actual, make_model(architecture).generate(input_ids, **options))


@pytest.fixture(scope="module")
def scores_by_dtype():
    groups = [make_sequences()[:4]]
    return {
        dtype: Scorer(make_model("llama"), "policy", DeviceConfig(CPU.device, dtype)).score_groups(groups)[0]
        for dtype in (torch.float32, torch.bfloat16)
    }


def test_bfloat16_pass_returns_float32(scores_by_dtype):
    assert scores_by_dtype[torch.bfloat16].dtype == np.float32


def test_bfloat16_scores_are_close_to_float32(scores_by_dtype):
    np.testing.assert_allclose(scores_by_dtype[torch.bfloat16], scores_by_dtype[torch.float32], rtol=0.01)


def test_token_budget_does_not_change_scores():
    unsplit_scores, split_scores = (
        Scorer(make_model("llama"), "policy", CPU, token_budget).score_groups([make_sequences()])
        for token_budget in (4096, 10)
    )
    np.testing.assert_allclose(unsplit_scores, split_scores, rtol=1e-5)


@given(TOKEN_ROWS)
def test_tree_has_one_token_per_distinct_prefix(rows):
    arrays = [np.array(row, np.int32) for row in rows]
    prefixes = {tuple(row[:length]) for row in rows for length in range(1, len(row) + 1)}
    assert len(build_tree(arrays).ids) == count_tree_tokens(arrays) == len(prefixes)


@given(TOKEN_ROWS)
def test_last_token_attends_to_exactly_its_sequence(rows):
    tree = build_tree([np.array(row, np.int32) for row in rows])
    for row, path in zip(rows, tree.paths, strict=True):
        key_indices = [index for index in range(path[-1] + 1) if tree.ends[index] > path[-1]]
        assert tree.ids[key_indices].tolist() == row
        assert tree.positions[key_indices].tolist() == list(range(len(row)))


@pytest.mark.parametrize(("batch_multiple", "expected_token_counts"), [(1, [180] * 2), (4, [140] * 4)])
def test_packing_balances_batches_of_shared_prompts(batch_multiple, expected_token_counts):
    """Two prompts of 100 tokens alternate, and each has 8 responses of 10 tokens."""
    scorer = Scorer(make_model("llama"), "policy", CPU, token_budget=200)
    rng = np.random.default_rng(0)
    sequences = [
        TokenSequence.from_parts([5 + index % 2] * 100, [index, *rng.integers(320, size=9)]) for index in range(16)
    ]
    batches = scorer.pack_groups([[sequence] for sequence in sequences], batch_multiple)

    assert sorted([*batch for batch in batches]) == list(range(16))
    assert [scorer.count_tokens([sequences[index] for index in batch]) for batch in batches] == expected_token_counts
