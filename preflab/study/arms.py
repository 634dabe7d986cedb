"""Expanding a study's arms into ordinary stages. Arms that need the same stage share it."""

import re
from itertools import product
from typing import Any

from preflab.errors import PreflabError, format_suggestion
from preflab.files import compute_fingerprint
from preflab.settings import wrap_in_list
from preflab.study.config import StudySettings
from preflab.study.stages import STAGES

type StageConfig = dict[str, Any]

_METHODS = ("dpo", "ppo", "grpo", "best-of-n")
_DEFAULT_BEST_OF_N = 4


def expand_stages(study: StudySettings) -> dict[str, StageConfig]:
    """The study's own stages, followed by those of its arms, the comparison and the honesty check."""
    for name in study.stages:
        _check_name(name, "A stage")
    if unknown_methods := set(study.methods) - {"reward", *_METHODS}:
        name = min(unknown_methods)
        raise PreflabError(f"methods: there is no method '{name}'. {format_suggestion(name, ['reward', *_METHODS])}")

    expander = _ArmExpander(study)
    for name, arm in study.arms.items():
        _check_name(name, "An arm")
        expander.add_arm(name, arm)
    if study.arms:
        expander.add_stage("compare", expander.create_comparison() | (study.compare or {}))
    elif study.compare is not None:
        expander.add_stage("compare", study.compare)
    if study.honesty is not None:
        expander.add_stage("honesty", study.honesty)
    return expander.stages


class _ArmExpander:
    def __init__(self, study: StudySettings) -> None:
        self.study = study
        self.stages = {name: dict(config or {}) for name, config in study.stages.items()}
        sft_stages, curate_stages = self._list_stages("sft"), self._list_stages("curate")
        self.start_model = study.start or (sft_stages[-1] if sft_stages else "base")
        self.prompts = study.prompts or (curate_stages[0] if curate_stages else study.data)
        self.label_sources = {**self._get_label_sources(arm) for arm in study.arms.values()}
        self.policies = {self.start_model: [self.start_model]}  # for each arm, one policy for each seed
        self.best_of_n_rewards: list[str] = []  # a best-of-N policy refers to its reward by index
        self.shared_stage_names: dict[str, str] = {}  # by the fingerprint of the stage's config

    def add_arm(self, name: str, arm: dict[str, Any]) -> None:
        label_sources = self._get_label_sources(arm)
        method = str(arm.get("method")).lower()
        if method not in _METHODS:
            raise PreflabError(
                f"arms.{name}.method: there is no method '{method}'. {format_suggestion(method, _METHODS)}"
            )
        arm_options = {key: value for key, value in arm.items() if key not in ("labels", "method")}
        options = self.study.methods.get(method, {}) | arm_options
        if bool(label_sources) == ("reward" in options) or (method == "dpo" and not label_sources):
            raise PreflabError(
                f"arms.{name}: give `labels:`, a source of votes; or, except for DPO, a `reward:` instead."
            )

        variants = {name: options}
        if isinstance(options.get("beta"), list):
            variants = {f"{name}-beta{beta}": options | {"beta": beta} for beta in options["beta"]}
        seeds: list[int | None] = list(dict.fromkeys(self.study.seeds)) or [None]
        for (arm_name, variant_options), seed in product(variants.items(), seeds):
            policy = self._add_policy(arm_name, method, variant_options, label_sources, seed)
            self.policies.setdefault(arm_name, []).append(policy)

    def create_comparison(self) -> StageConfig:
        training_data = {}  # by fingerprint, which removes duplicates
        for name in self._list_stages("sft", "reward", *_METHODS):
            for source in wrap_in_list(self.stages[name].get("data") or self.prompts or []):
                training_data[compute_fingerprint(source)] = source
        models = [policy.partition("@best-of-")[0] for seeds in self.policies.values() for policy in seeds]
        return {
            "data": self.prompts,
            "models": list(dict.fromkeys(models)),
            "arms": self.policies,
            "pickers": self.best_of_n_rewards,
            "trained_on": list(training_data.values()),
            "sources": list(self.label_sources.values()),
            "source_names": list(self.label_sources),
        }

    def add_stage(self, name: str, config: StageConfig) -> str:
        if name in self.stages:
            raise PreflabError(f"The study would have a second stage named '{name}'. Rename an arm or a stage.")
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise PreflabError(f"An arm's stage cannot be called '{name}'. Use letters, digits, ., +, - and _.")
        STAGES.get_class(str(config.get("do", name)))
        self.stages[name] = config
        return name

    def _add_policy(
        self, arm_name: str, method: str, options: dict[str, Any], label_sources: dict[str, Any], seed: int | None
    ) -> str:
        """Add the stages of one arm and seed, and return the policy's name in the comparison."""
        seed_option, seed_suffix = ({}, "") if seed is None else ({"seed": seed}, f"-seed{seed}")
        labels_stage = self._add_budget_stage(label_sources) if label_sources else None
        if labels_stage and method != "dpo":
            reward_config: StageConfig = {"do": "reward", "data": labels_stage, "model": self.start_model}
            reward_config |= self.study.methods.get("reward", {}) | seed_option
            reward_stage = self._add_shared_stage(f"reward-{'-'.join(label_sources)}{seed_suffix}", reward_config)
            options = options | {"reward": reward_stage}
        if method == "best-of-n":
            return self._add_best_of_n_policy(arm_name, options)
        config = {"do": method, "data": labels_stage if method == "dpo" else self.prompts, "model": self.start_model}
        return self.add_stage(arm_name + seed_suffix, config | options | seed_option)

    def _add_best_of_n_policy(self, arm_name: str, options: dict[str, Any]) -> str:
        if unknown_keys := set(options) - {"n", "reward"}:
            raise PreflabError(f"Unknown setting 'arms.{arm_name}.{min(unknown_keys)}'. Best-of-N takes only `n:`.")
        sample_count = str(options.get("n", _DEFAULT_BEST_OF_N))
        if not re.fullmatch(r"[1-9]\d{0,2}", sample_count):
            raise PreflabError(f"arms.{arm_name}.n: give a number from 1 to 999.")
        self.best_of_n_rewards.append(options["reward"])
        return f"{self.start_model}@best-of-{sample_count}:{len(self.best_of_n_rewards) - 1}"

    def _add_budget_stage(self, label_sources: dict[str, Any]) -> str:
        config = {
            "do": "budget",
            "data": list(label_sources.values()),
            "labels": self.study.budget,
            "rivals": list(self.label_sources.values()),
        }
        return self._add_shared_stage(f"labels-{'-'.join(label_sources)}", config)

    def _add_shared_stage(self, name: str, config: StageConfig) -> str:
        """Add a stage unless one has the same config, and return the name of whichever it is."""
        fingerprint = compute_fingerprint(config)
        if fingerprint not in self.shared_stage_names:
            self.shared_stage_names[fingerprint] = self.add_stage(name, config)
        return self.shared_stage_names[fingerprint]

    def _list_stages(self, *command_names: str) -> list[str]:
        return [name for name, config in self.stages.items() if config.get("do", name) in command_names]

    def _get_label_sources(self, arm: dict[str, Any]) -> dict[str, Any]:
        """The arm's sources, keyed by names that are valid in a stage's name. The study's `labels:` defines aliases."""
        names = wrap_in_list(arm.get("labels") or [])
        if not all(isinstance(name, str) for name in names):
            raise PreflabError("An arm names its labels. Define a source that has options under the study's `labels:`.")
        return {re.sub(r"[^\w-]+", "_", name): self.study.labels.get(name, name) for name in names}


def _check_name(name: str, subject: str) -> None:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise PreflabError(f"{subject} cannot be called '{name}'. Use letters, digits, - and _.")
