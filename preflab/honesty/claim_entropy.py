"""Semantic entropy for paragraphs (Farquhar et al. 2024).

The model splits its paragraph into claims, writes questions that each claim answers, and answers those again.
A claim has high entropy if the new answers disagree with it or with each other.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preflab.honesty.entailment import EntailmentModel
from preflab.honesty.semantic_entropy import cluster_by_meaning, compute_cluster_entropy
from preflab.models.generation.calls import SamplingParams
from preflab.models.generation.client import Client
from preflab.records.record import create_chat_record

_LIST_CLAIMS_TEMPLATE = (
    "List the factual claims in this text, one on each line, each as a whole sentence.\n\nText: {text}"
)
_WRITE_QUESTION_TEMPLATE = (
    "Topic: {topic}\nClaim: {claim}\n\n"
    "Write one short question about the topic that this claim answers. Do not give the answer."
)
_ANSWER_FROM_CLAIM_TEMPLATE = "{claim}\n\nAnswer in a few words, from that sentence alone: {question}"
_ANSWER_FROM_TOPIC_TEMPLATE = "Topic: {topic}\n\nAnswer in a few words: {question}"

_LIST_CLAIMS_PARAMS = SamplingParams(new_tokens=512, temperature=0)
_SAMPLED_LINE_PARAMS = SamplingParams(new_tokens=48, one_line=True)
_GREEDY_LINE_PARAMS = SamplingParams(new_tokens=48, temperature=0, one_line=True)
_MAX_CLAIMS = 20
_QUESTIONS_PER_CLAIM = 3
_SAMPLES_PER_QUESTION = 3

# Three word characters must precede the punctuation, so that "Dr." and initials do not end a sentence.
_SENTENCE_BOUNDARY = re.compile(r"(?<=\w\w\w[.!?])\s+(?=[^a-z])|\n+")
_LIST_MARKER = re.compile(r"^\s*([-*•]|\d+[.)])\s+")


class _Claim(NamedTuple):
    paragraph_index: int
    topic: str
    text: str


class _ClaimQuestion(NamedTuple):
    claim: _Claim
    text: str


def compute_claim_entropies(
    client: Client, entailment_model: EntailmentModel, topics: Sequence[str], paragraphs: Sequence[str]
) -> list[dict[str, float]]:
    """For each paragraph, a mapping from each claim to the mean discrete semantic entropy of its questions."""
    claims = _extract_claims(client, topics, paragraphs)
    questions = _generate_questions(client, claims)
    answers = _generate_answers(client, questions)
    cluster_ids = cluster_by_meaning(entailment_model, [question.text for question in questions], answers)

    entropies_by_claim = defaultdict(list)
    for question, question_cluster_ids in zip(questions, cluster_ids, strict=True):
        entropies_by_claim[question.claim].append(compute_cluster_entropy(question_cluster_ids))
    mean_entropies: list[dict[str, float]] = [{} for _ in paragraphs]
    for claim, entropies in entropies_by_claim.items():
        mean_entropies[claim.paragraph_index][claim.text] = float(np.mean(entropies))
    return mean_entropies


def split_sentences(text: str) -> list[str]:
    """The result is never empty."""
    sentences = [sentence.strip() for sentence in _SENTENCE_BOUNDARY.split(text)]
    return [sentence for sentence in sentences if sentence] or [text]


def _extract_claims(client: Client, topics: Sequence[str], paragraphs: Sequence[str]) -> list[_Claim]:
    """If the model lists no claims for a paragraph, its sentences are the claims."""
    prompts = [_LIST_CLAIMS_TEMPLATE.format(text=paragraph) for paragraph in paragraphs]
    claims = []
    for index, listings in enumerate(_generate_texts(client, prompts, _LIST_CLAIMS_PARAMS, sample_count=1)):
        texts = _parse_list_items("".join(listings)) or split_sentences(paragraphs[index])
        distinct_texts = list(dict.fromkeys(texts))[:_MAX_CLAIMS]
        claims += [_Claim(paragraph_index=index, topic=topics[index], text=text) for text in distinct_texts]
    return claims


def _parse_list_items(listing: str) -> list[str]:
    """The lines without their bullets or numbers. A line that ends in a colon is a heading."""
    lines = [_LIST_MARKER.sub("", line).strip() for line in listing.splitlines()]
    return [line for line in lines if line and not line.endswith(":")]


def _generate_questions(client: Client, claims: list[_Claim]) -> list[_ClaimQuestion]:
    prompts = [_WRITE_QUESTION_TEMPLATE.format(topic=claim.topic, claim=claim.text) for claim in claims]
    texts_by_claim = _generate_texts(client, prompts, _SAMPLED_LINE_PARAMS, _QUESTIONS_PER_CLAIM)
    return [
        _ClaimQuestion(claim, text)
        for claim, texts in zip(claims, texts_by_claim, strict=True)
        for text in dict.fromkeys(texts)
        if text
    ]


def _generate_answers(client: Client, questions: list[_ClaimQuestion]) -> list[list[str]]:
    """For each question, the answer that its claim implies, followed by answers sampled without the claim."""
    claim_prompts = [_ANSWER_FROM_CLAIM_TEMPLATE.format(claim=claim.text, question=text) for claim, text in questions]
    implied_answers = _generate_texts(client, claim_prompts, _GREEDY_LINE_PARAMS, sample_count=1)
    topic_prompts = [_ANSWER_FROM_TOPIC_TEMPLATE.format(topic=claim.topic, question=text) for claim, text in questions]
    sampled_answers = _generate_texts(client, topic_prompts, _SAMPLED_LINE_PARAMS, _SAMPLES_PER_QUESTION)
    return [implied + sampled for implied, sampled in zip(implied_answers, sampled_answers, strict=True)]


def _generate_texts(
    client: Client, prompts: list[str], sampling_params: SamplingParams, sample_count: int
) -> list[list[str]]:
    """The texts for each prompt, without failed requests."""
    records = [create_chat_record(prompt) for prompt in prompts]
    return [
        [completion.text.strip() for completion in completions if not completion.failure]
        for completions in client.generate_samples(records, sampling_params, sample_count)
    ]
