"""WEPR against the `artefactual` package, on simulated responses of 20 tokens with 15 ranks. The best of five runs.

python -m benchmarks.detection
"""

import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from artefactual.scoring import EPR, WEPR
lazy from openai.types.chat import ChatCompletion

import preflab
from preflab.honesty.logprobs import parse_logprob_traces

RESPONSE_COUNT = 1000
TOKEN_COUNT = 20
VOCABULARY_SIZE = 20
RANK_COUNT = 15


def create_chat_completion(top_logprobs: list[list[float]], tokens: list[str] | None = None) -> dict[str, Any]:
    """An OpenAI chat completion. `top_logprobs` is [tokens, ranks], and the sampled token is always the first rank."""
    content = []
    for token, logprobs in zip(tokens or ["a"] * len(top_logprobs), top_logprobs, strict=True):
        ranks = [{"token": str(rank), "bytes": [], "logprob": logprob} for rank, logprob in enumerate(logprobs)]
        content.append({"token": token, "bytes": [], "logprob": logprobs[0], "top_logprobs": ranks})
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant"}, "logprobs": {"content": content}}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def simulate_completions() -> list[dict[str, Any]]:
    """Completions with Dirichlet token distributions, and a random `correct` label."""
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(VOCABULARY_SIZE), (RESPONSE_COUNT, TOKEN_COUNT))
    top_logprobs = np.sort(np.log(probabilities))[..., ::-1][..., :RANK_COUNT]
    labels = rng.random(RESPONSE_COUNT) < 0.5
    return [
        create_chat_completion(logprobs) | {"correct": is_correct}
        for logprobs, is_correct in zip(top_logprobs.tolist(), labels.tolist(), strict=True)
    ]


def measure_microseconds(function: Callable[[], object]) -> float:
    """The time per response."""
    return min(timeit.repeat(function, number=1, repeat=5)) / RESPONSE_COUNT * 1e6


def compare_scoring(input_name: str, completions: list[Any], detector: Any, weights_path: str, baseline: Any) -> None:
    functions_by_mode = {
        "in a batch": (
            lambda: preflab.detect_hallucinations(completions, weights=weights_path),
            lambda: baseline.predict_proba(completions),
        ),
        "one at a time": (
            lambda: [preflab.score_reply(completion, detector) for completion in completions],
            lambda: [baseline.predict_proba(completion) for completion in completions],
        ),
    }
    for mode, functions in functions_by_mode.items():
        preflab_time, baseline_time = map(measure_microseconds, functions)
        times = f"preflab {preflab_time:.0f} us, artefactual {baseline_time:.0f} us"
        print(f"From {input_name}, {mode}: {times}, {baseline_time / preflab_time:.1f}x")


def main() -> None:
    completions = simulate_completions()
    is_incorrect = np.array([not completion["correct"] for completion in completions])
    baseline = WEPR().fit(completions, is_incorrect)
    with tempfile.TemporaryDirectory() as directory:
        weights_path = f"{directory}/wepr.json"
        result = preflab.detect_hallucinations(completions, fit=weights_path)

        uncalibrated_baseline_epr = EPR()[:-1].transform(completions)[:, 0]
        max_difference = np.abs(uncalibrated_baseline_epr - [response.epr for response in result.responses]).max()
        print(f"EPR differs by at most {max_difference:.1e}.")

        entropy_terms = [parse_logprob_traces(completion)[0].compute_entropy_terms() for completion in completions]
        parsed_time = measure_microseconds(lambda: result.detector.score_responses(entropy_terms))
        print(f"Once parsed: {parsed_time:.1f} us per response.")

        client_objects = [ChatCompletion.model_validate(completion) for completion in completions]
        compare_scoring("JSON", completions, result.detector, weights_path, baseline)
        compare_scoring("client objects", client_objects, result.detector, weights_path, baseline)


if __name__ == "__main__":
    main()
