"""Rewards from a trained model: the output of a reward model, or the implicit reward of a DPO policy."""

from collections.abc import Sequence

import numpy as np

from preflab.files import StrPath
from preflab.losses.base import compute_implicit_rewards
from preflab.losses.serialization import deserialize_loss
from preflab.models.loading.references import LoadedModel
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import get_context_length, load_model, load_renderer
from preflab.models.precision import select_device_config
from preflab.models.rendering import RenderError, TokenSequence
from preflab.models.scoring.scorer import Head, Scorer
from preflab.records.record import Record, Response


class RewardModel:
    """A reward model, or a DPO policy whose reward is defined by the loss that its manifest names."""

    def __init__(
        self,
        model: StrPath | LoadedModel | ModelSource,
        precision: str = "auto",
        template: str = "auto",
        max_length: int | None = None,
        token_budget: int | None = None,
    ) -> None:
        source = ModelSource.resolve(model)
        is_dpo_policy = source.manifest.method == "dpo"
        self.loss = deserialize_loss(source.manifest.settings, source.name) if is_dpo_policy else None
        self.renderer = load_renderer(source, template)
        self.max_length = min(filter(None, [max_length, get_context_length(source)]), default=None)
        device_config = select_device_config(source, precision)

        head: Head = "policy" if self.loss else "reward"
        self.scorer = Scorer(load_model(source, head, device_config.dtype), head, device_config, token_budget)
        self.reference_scorer = None
        if self.loss is None:
            self.scorer.model.config.pad_token_id = self.renderer.ensure_pad_token()
        elif self.loss.needs_reference:
            reference_model = load_model(source.start, "policy", device_config.dtype)
            self.reference_scorer = Scorer(reference_model, "policy", device_config, token_budget)

    def __call__(self, records: Sequence[Record]) -> np.ndarray:
        """As a `RewardScorer`: the rewards, [responses], with NaN for a response that has none."""
        return np.array([np.nan if isinstance(score, str) else score for score in self.score_responses(records)])

    def score_responses(self, records: Sequence[Record]) -> list[float | str]:
        """For each response of each record, its reward or the reason why it has none."""
        rendered = [[self._render_response(record, response) for response in record.responses] for record in records]
        groups = [[entry for entry in entries if isinstance(entry, TokenSequence)] for entries in rendered]
        groups = [group for group in groups if group]
        rewards = iter(self._compute_rewards(groups).tolist() if groups else [])
        return [entry if isinstance(entry, str) else next(rewards) for entries in rendered for entry in entries]

    def _compute_rewards(self, groups: list[list[TokenSequence]]) -> np.ndarray:
        scores = np.concatenate(self.scorer.score_groups(groups), dtype=np.float64)
        if self.loss is None:
            return scores + getattr(self.scorer.model.config, "reward_shift", 0.0)
        ref_logprobs = np.zeros_like(scores)
        if self.reference_scorer:
            ref_logprobs = np.concatenate(self.reference_scorer.score_groups(groups))
        lengths = [np.count_nonzero(sequence.loss_mask) for group in groups for sequence in group]
        return compute_implicit_rewards(self.loss, scores, ref_logprobs, lengths)

    def _render_response(self, record: Record, response: Response) -> TokenSequence | str:
        """The tokens to score, or the reason why the response cannot be scored."""
        render = self.renderer.render_for_preference if self.loss else self.renderer.render_for_reward
        try:
            sequence = render(record, response)
        except RenderError as error:
            return str(error)
        if self.max_length and len(sequence) > self.max_length:
            return f"longer than {self.max_length} tokens"
        return sequence
