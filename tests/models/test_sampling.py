import json

import numpy as np
import pytest
import torch
from transformers import T5Config, T5ForConditionalGeneration

import preflab
from preflab import Message, Record
from preflab.models.generation.calls import CompletionRequest, SamplingParams
from preflab.models.generation.local import LocalModel
from preflab.models.generation.option_probabilities import create_option_sampling_params
from preflab.models.generation.sampler import Sample, Sampler, sample_next_token
from preflab.models.scoring.attention import PACKED_ARCHITECTURES
from preflab.models.scoring.scorer import Scorer
from tests.models.helpers import CPU, PROMPTS, STOP_TOKEN_IDS
from tests.tiny import make_model, make_tokenizer

ARCHITECTURES = [*sorted(PACKED_ARCHITECTURES), "bloom", "opt", "t5"]


def make_generative_model(architecture):
    if architecture != "t5":
        return make_model(architecture)
    torch.manual_seed(0)
    config = T5Config(
        vocab_size=320,
        d_model=32,
        d_kv=8,
        d_ff=32,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
        initializer_factor=3.0,
    )
    return T5ForConditionalGeneration(config).eval()


def generate_samples(model, sampling_params, *, sample_count=1, max_batch_size=64):
    samples_by_prompt = {
        prompt: [Sample(seed=100 * len(prompt) + index) for index in range(sample_count)] for prompt in PROMPTS
    }
    sampler = Sampler(Scorer(model, "policy", CPU), STOP_TOKEN_IDS, max_length=None, max_batch_size=max_batch_size)
    list(sampler.generate_samples(samples_by_prompt, sampling_params))
    return samples_by_prompt


def compute_reference_logprobs(model, prompt, response_ids):
    """[response tokens, vocabulary], from one forward pass with no KV cache."""
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, *response_ids[:-1]]])).logits[0]
    else:
        logits = model(torch.tensor([[*prompt, *response_ids[:-1]]])).logits[0, len(prompt) - 1 :]
    return logits.log_softmax(-1)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_decoding_equals_transformers_generate(architecture):
    reference = make_generative_model(architecture)
    samples_by_prompt = generate_samples(make_generative_model(architecture), SamplingParams(20, temperature=0))
    for prompt, (sample,) in samples_by_prompt.items():
        input_ids = torch.tensor([prompt])
        (output_ids,) = reference.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=20,
            do_sample=False,
            eos_token_id=STOP_TOKEN_IDS,
            pad_token_id=0,
        )
        response_start = 1 if reference.config.is_encoder_decoder else len(prompt)
        assert sample.ids == output_ids[response_start:].tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_token_logprobs_equal_uncached_forward_pass(architecture):
    reference = make_generative_model(architecture)
    sampling_params = SamplingParams(20, temperature=2.0, top_logprobs=3)
    samples_by_prompt = generate_samples(make_generative_model(architecture), sampling_params, sample_count=3)
    for prompt, samples in samples_by_prompt.items():
        for sample in samples:
            expected = compute_reference_logprobs(reference, prompt, sample.ids)
            expected_logprobs = expected[range(len(sample.ids)), sample.ids].tolist()
            assert [token.logprob for token in sample.token_logprobs] == pytest.approx(expected_logprobs, abs=2e-3)
            assert list(sample.token_logprobs[-1].top) == expected[-1].topk(3).indices.tolist()


def test_each_input_token_is_computed_once():
    model = make_model("llama")
    token_counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, args, __: token_counts.append(args[0].numel()))
    samples = [*group for group in generate_samples(model, SamplingParams(30), sample_count=8).values()]

    assert len({len(sample.ids) for sample in samples}) > 10  # so that finished rows would add to the count
    assert sum(token_counts) == sum(map(len, PROMPTS)) + sum(len(sample.ids) - 1 for sample in samples)


def test_samples_do_not_depend_on_batch_size():
    batched, unbatched = (
        generate_samples(make_model("llama"), SamplingParams(10), sample_count=5, max_batch_size=size)
        for size in (64, 2)
    )
    for prompt in PROMPTS:
        assert [sample.ids for sample in batched[prompt]] == [sample.ids for sample in unbatched[prompt]]


def test_different_seeds_give_different_samples():
    samples = generate_samples(make_model("llama"), SamplingParams(10), sample_count=5)[PROMPTS[0]]
    assert len({tuple(sample.ids) for sample in samples}) == 5


@pytest.mark.parametrize(
    ("sampling_params", "expected_weights"),
    [
        (SamplingParams(1), [2, 5, 3]),
        (SamplingParams(1, temperature=0.5), [4, 25, 9]),
        (SamplingParams(1, top_p=0.7), [0, 5, 3]),
    ],
)
def test_token_frequencies_follow_distribution(sampling_params, expected_weights):
    logits = torch.tensor([0.2, 0.5, 0.3]).log().expand(1000, -1)
    uniforms = torch.arange(0.5, 1000) / 1000
    tokens, _ = sample_next_token(logits, uniforms, sampling_params)
    expected = np.divide(expected_weights, sum(expected_weights))
    assert (tokens.bincount() / 1000).tolist() == pytest.approx(expected, abs=1e-3)


@pytest.fixture(scope="module")
def sampled_responses(llama, tmp_path_factory):
    output = tmp_path_factory.mktemp("sampled") / "out.jsonl"
    models = {"one": llama, "two": llama}
    preflab.sample_responses([{"prompt": "The sky"}], models, output, samples=2, new_tokens=3, top_logprobs=2)
    (record,) = preflab.open_dataset(output)
    return record.responses


def test_sampled_responses_name_their_model(sampled_responses):
    assert [response.author for response in sampled_responses] == ["one", "one", "two", "two"]


def test_responses_at_length_limit_are_marked_as_cut(sampled_responses):
    assert all(response.cut for response in sampled_responses)


def test_response_metadata_has_token_ids(sampled_responses):
    response = sampled_responses[0]
    assert make_tokenizer().decode(json.loads(response.metadata)["token_ids"]) == response.text


def test_response_metadata_has_top_logprobs(sampled_responses):
    assert len(json.loads(sampled_responses[0].metadata)["logprobs"][0]["top"]) == 2


def test_option_logprobs_are_those_of_letters_after_parenthesis(llama):
    completions = []
    request = CompletionRequest(Record(messages=[Message("user", "Which?")]), seed=0)
    LocalModel(llama).complete(
        [request], create_option_sampling_params("AB"), lambda _, completion: completions.append(completion)
    )
    logprobs = dict(completions[0].tokens[0].top)

    tokenizer = make_tokenizer()
    input_ids = tokenizer("User: Which?\n\nAssistant: (", return_tensors="pt").input_ids
    expected = make_model("llama")(input_ids).logits[0, -1].log_softmax(-1)[tokenizer.convert_tokens_to_ids(["A", "B"])]
    assert [logprobs["A"], logprobs["B"]] == pytest.approx(expected.tolist(), abs=1e-4)
