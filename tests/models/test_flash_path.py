"""The FlashAttention path against unpacked float32 passes: on a CPU with a reference kernel, and on any GPU."""

import math

import numpy as np
import pytest
import torch
from torch.nn.attention import varlen

import preflab
from preflab.models.device import DeviceConfig
from preflab.models.generation import decoding
from preflab.models.generation.calls import SamplingParams
from preflab.models.generation.sampler import Sample, Sampler
from preflab.models.loading.weights import make_trainable
from preflab.models.rendering import TokenSequence
from preflab.models.scoring import compilation, flash_attention, kernel_check, linear_logprobs, static_cache
from preflab.models.scoring.attention import PACKED_ARCHITECTURES
from preflab.models.scoring.scorer import Scorer
from tests.flash_reference import compute_varlen_attention
from tests.models.helpers import CPU, PROMPTS, STOP_TOKEN_IDS, make_sequences
from tests.tiny import compute_reference_logprob, flatten_gradients, make_model
from tests.trainers.helpers import create_pairs

GPU = DeviceConfig(torch.device("cuda", 0), torch.bfloat16)
FLASH_ARCHITECTURES = sorted(PACKED_ARCHITECTURES - {"gemma2"})
needs_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and GPU.has_flash_attention), reason="there is no GPU with FlashAttention"
)


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Take the FlashAttention path on a CPU, which has no kernel for torch.mm's `out_dtype`."""
    monkeypatch.setattr(kernel_check, "check_fast_kernels", kernel_check.check_fast_kernels.__wrapped__)
    monkeypatch.setattr(DeviceConfig, "has_flash_attention", True)
    monkeypatch.setattr(DeviceConfig, "is_float32_cpu", False)
    monkeypatch.setattr(torch, "mm", lambda left, right, out_dtype: left.to(out_dtype) @ right.to(out_dtype))


@pytest.fixture(params=["reference", pytest.param("gpu", marks=needs_gpu)])
def device_config(request, monkeypatch):
    if request.param == "gpu":
        return GPU
    request.getfixturevalue("simulated_gpu")
    for module in (flash_attention, static_cache):
        monkeypatch.setattr(module, "varlen_attn", compute_varlen_attention)
    return CPU


def assert_close(actual, expected, device_config):
    tolerance = 1e-4 if device_config.dtype == torch.float32 else 0.05
    assert (actual.detach().cpu() - expected.detach()).norm() < tolerance * expected.detach().norm()


def compute_unpacked_scores(model, head, sequences):
    if head == "policy":
        return torch.stack(
            [compute_reference_logprob(model, sequence.ids, sequence.loss_mask) for sequence in sequences]
        )
    return torch.cat([model(torch.as_tensor(sequence.ids).long()[None]).logits[0] for sequence in sequences])


def assert_matches_unpacked_passes(scorer, reference_model):
    """Compare the scores, and the gradients of their weighted sum."""
    sequences = make_sequences()
    expected = compute_unpacked_scores(reference_model, scorer.head, sequences)
    actual = scorer(scorer.collate_batch(sequences))
    weights = torch.linspace(-1, 2, len(sequences))
    (expected @ weights).backward()
    (actual.cpu() @ weights).backward()
    assert scorer.uses_flash_attention
    assert_close(actual, expected, scorer.device_config)
    assert_close(flatten_gradients(scorer), flatten_gradients(reference_model), scorer.device_config)


@pytest.mark.parametrize("head", ["policy", "reward"])
@pytest.mark.parametrize("architecture", FLASH_ARCHITECTURES)
def test_scoring_pass_matches_unpacked_passes(device_config, architecture, head):
    model, reference_model = (make_model(architecture, head, pad_token_id=2) for _ in range(2))
    assert_matches_unpacked_passes(Scorer(model, head, device_config), reference_model)


def test_checkpointed_pass_with_chunked_head_matches_unpacked_passes(device_config, monkeypatch):
    monkeypatch.setattr(DeviceConfig, "max_logit_count", 320 * 50)
    monkeypatch.setattr(linear_logprobs, "_CHUNK_LOGIT_COUNT", 320 * 7)
    scorer = Scorer(make_model("mistral"), "policy", device_config)
    scorer.checkpoint_activations()
    assert_matches_unpacked_passes(scorer, make_model("mistral"))


@pytest.mark.parametrize(("architecture", "config_overrides"), [("gemma2", {}), ("llama", {"head_dim": 12})])
def test_unsupported_model_uses_masked_attention(device_config, architecture, config_overrides):
    assert not Scorer(make_model(architecture, **config_overrides), "policy", device_config).uses_flash_attention


def test_linear_logprobs_match_autograd_with_temperature(device_config):
    torch.manual_seed(0)
    states, weight = (torch.randn(count, 16, requires_grad=True) for count in (9, 40))
    targets = torch.randint(40, (9,))
    grad_output = torch.randn(9)
    expected = (states @ weight.T / 2.5).log_softmax(-1)[range(9), targets]
    actual = linear_logprobs.LinearLogprobs.apply(
        states.to(device_config.device),
        weight.to(device_config.device, device_config.dtype),
        targets.to(device_config.device),
        2.5,
    ).cpu()
    assert_close(actual, expected, device_config)
    actual_gradients, expected_gradients = (
        torch.cat(torch.autograd.grad(logprobs @ grad_output, (states, weight))) for logprobs in (actual, expected)
    )
    assert_close(actual_gradients, expected_gradients, device_config)


@pytest.mark.parametrize("architecture", FLASH_ARCHITECTURES)
def test_sampling_logprobs_match_unpacked_passes(device_config, architecture, monkeypatch):
    monkeypatch.setattr(decoding, "_MIN_GRAPH_ROWS", 2)  # so that smaller graphs are captured as rows finish
    samples_by_prompt = {
        prompt: [Sample(seed=100 * len(prompt) + index) for index in range(1 + len(prompt) % 4)] for prompt in PROMPTS
    }
    scorer = Scorer(make_model(architecture), "policy", device_config)
    sampler = Sampler(scorer, STOP_TOKEN_IDS, max_length=None, max_batch_size=64)
    list(sampler.generate_samples(samples_by_prompt, SamplingParams(new_tokens=20)))
    reference_model = make_model(architecture)
    for prompt, samples in samples_by_prompt.items():
        for sample in samples:
            logits = reference_model(torch.tensor([[*prompt, *sample.ids[:-1]]])).logits[0, len(prompt) - 1 :]
            expected = logits.log_softmax(-1)[range(len(logits)), sample.ids]
            assert_close(torch.tensor(sample.sampling_logprobs), expected, device_config)


@pytest.mark.parametrize("use_lora", [False, True])
def test_layers_compile_to_one_graph_for_all_batch_shapes(simulated_gpu, monkeypatch, use_lora):
    def run_reference_kernel(query, key, value, *arguments):
        *lengths, _, scale, window_size = arguments[:7]
        output = compute_varlen_attention(
            query, key, value, *lengths, scale=scale, window_size=window_size, enable_gqa=True
        )
        return output, query.new_zeros(query.shape[1], len(query)), torch.zeros(2, dtype=torch.uint64)

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    graphs = []
    monkeypatch.setattr(kernel_check, "check_fast_kernels", lambda *_: True)
    torch.compiler.reset()
    varlen._varlen_attn.register_kernel("cpu", run_reference_kernel)
    compiled = torch.compile(compilation._run_layer, dynamic=True, fullgraph=True, backend=record_graph)
    monkeypatch.setattr(compilation, "_get_compiled_forward", lambda: compiled)
    model = make_trainable(make_model("llama", num_hidden_layers=3), "policy", use_lora=use_lora)
    scorer = Scorer(model, "policy", CPU)
    reference_model = make_model("llama", num_hidden_layers=3)
    for layer in scorer.layers:
        compilation.compile_layer(layer)
    for sequences in (make_sequences()[:1], make_sequences(), make_sequences()[3:9]):
        expected = compute_unpacked_scores(reference_model, "policy", sequences)
        assert_close(scorer(scorer.collate_batch(sequences)), expected, CPU)
    assert len(graphs) == 1


@pytest.mark.parametrize("faulty_module", [flash_attention, static_cache])
@pytest.mark.parametrize("fault", ["wrong", "nan", "missing"])
def test_faulty_kernel_falls_back_to_masked_attention(simulated_gpu, monkeypatch, capsys, faulty_module, fault):
    def run_faulty_kernel(*arguments, **options):
        if fault == "missing":
            raise RuntimeError("No kernel is available.")
        return compute_varlen_attention(*arguments, **options) * (1.1 if fault == "wrong" else math.nan)

    for module in (flash_attention, static_cache):
        monkeypatch.setattr(module, "varlen_attn", compute_varlen_attention)
    monkeypatch.setattr(faulty_module, "varlen_attn", run_faulty_kernel)
    assert not Scorer(make_model("llama"), "policy", CPU).uses_flash_attention
    assert "failed its startup check" in capsys.readouterr().err


def test_missing_compiler_leaves_layers_uncompiled(simulated_gpu, monkeypatch, capsys):
    def raise_compiler_error(_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch, "compile", raise_compiler_error)
    monkeypatch.setattr(kernel_check, "check_fast_kernels", lambda *_: True)
    monkeypatch.setattr("preflab.models.scoring.scorer.can_compile", compilation.can_compile.__wrapped__)
    scorer = Scorer(make_model("llama"), "policy", CPU)
    scorer.compile_layers()
    assert not scorer.is_compiled
    assert "Failed to find C compiler" in capsys.readouterr().err


@needs_gpu
@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_compiled_pass_with_checkpointing_matches_unpacked_passes(architecture):
    scorer = Scorer(make_model(architecture), "policy", GPU)
    scorer.compile_layers()
    scorer.checkpoint_activations()
    assert scorer.is_compiled
    assert_matches_unpacked_passes(scorer, make_model(architecture))


@needs_gpu
def test_micro_batch_makes_no_host_synchronisation():
    scorer = Scorer(make_model("llama"), "policy", GPU)
    torch.cuda.set_sync_debug_mode("error")
    try:
        scorer(scorer.collate_batch(make_sequences())).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert flatten_gradients(scorer).norm() > 0


@pytest.fixture(scope="module", params=["full", "lora"])
def gpu_dpo_result(request, llama, tmp_path_factory):
    options = {"precision": "bfloat16", "lora": request.param == "lora", "lr": 1e-3, "epochs": 10}
    return preflab.train_dpo(create_pairs(8), llama, tmp_path_factory.mktemp("dpo") / "model", **options)


@needs_gpu
def test_first_dpo_loss_is_ln_2(gpu_dpo_result):
    assert gpu_dpo_result.first_loss == pytest.approx(math.log(2), abs=1e-4)


@needs_gpu
def test_dpo_loss_decreases(gpu_dpo_result):
    assert gpu_dpo_result.last_loss < 0.4


@needs_gpu
@pytest.mark.parametrize("train", [preflab.train_ppo, preflab.train_grpo])
def test_online_training_starts_at_a_kl_near_zero(llama, tmp_path, train):
    options = {"precision": "bfloat16", "new_tokens": 16, "samples": 4, "max_steps": 1}
    result = train(create_pairs(8), llama, tmp_path / "policy", reward=lambda text, _: len(text), **options)
    (metrics,) = result.history
    assert metrics["kl"] == pytest.approx(0, abs=0.05)


def test_sequences_without_a_shared_prefix_are_one_chain_each(device_config):
    sequences = [TokenSequence.from_parts([length], [7] * length) for length in (4, 5, 6)]
    chains = Scorer(make_model("llama"), "policy", device_config).collate_batch(sequences).inputs["tree_mask"]
    assert np.diff(chains.key_offsets.tolist()).tolist() == [4, 5, 6]
