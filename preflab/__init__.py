"""Audit preference labels, train on them, and compare the resulting models.

Each name is imported on first use, so only the functions that run a model import torch.
"""

lazy from preflab.api import (
    Source,
    audit_labels,
    bootstrap_prompts,
    classify_prompts,
    compare_policies,
    copy_config,
    curate_data,
    detect_hallucinations,
    export_data,
    import_data,
    judge_pairs,
    measure_calibration,
    measure_honesty,
    merge_adapter,
    open_dataset,
    revise_responses,
    run_demo,
    run_study,
    sample_responses,
    score_responses,
    screen_raters,
    simulate_panel,
    train_dpo,
    train_grpo,
    train_ppo,
    train_reward,
    train_sft,
)
lazy from preflab.audit.krippendorff import krippendorff_alpha
lazy from preflab.errors import PreflabError
lazy from preflab.formats.base import Format
lazy from preflab.formats.catalog import register_format
lazy from preflab.formats.dataset import RecordDataset
lazy from preflab.formats.reading import read_records
lazy from preflab.formats.row_format import RowFormat
lazy from preflab.honesty.detection import ReplyStream, score_reply
lazy from preflab.honesty.wepr import Wepr
lazy from preflab.losses.base import PreferenceLoss, register_loss
lazy from preflab.losses.ipo import IpoLoss
lazy from preflab.losses.sigmoid import SigmoidLoss
lazy from preflab.models.loading.references import LoadedModel
lazy from preflab.pipeline.few_shot import expand_few_shot
lazy from preflab.pipeline.pii import find_personal, redact
lazy from preflab.pipeline.stages import (
    cap_users,
    drop_duplicates,
    drop_overlap,
    drop_personal,
    keep_consented,
    keep_languages,
    split_by_user,
)
lazy from preflab.records.record import Judgment, Message, Rating, Record, Response, Shot, from_ranks
lazy from preflab.rewards.base import Reward
lazy from preflab.rewards.parsing import register_reward
lazy from preflab.stats.estimate import Estimate
lazy from preflab.study.custom_stages import RecordStage, register_stage

__all__ = [
    "Estimate",
    "Format",
    "IpoLoss",
    "Judgment",
    "LoadedModel",
    "Message",
    "PreferenceLoss",
    "PreflabError",
    "Rating",
    "Record",
    "RecordDataset",
    "RecordStage",
    "ReplyStream",
    "Response",
    "Reward",
    "RowFormat",
    "Shot",
    "SigmoidLoss",
    "Source",
    "Wepr",
    "audit_labels",
    "bootstrap_prompts",
    "cap_users",
    "classify_prompts",
    "compare_policies",
    "copy_config",
    "curate_data",
    "detect_hallucinations",
    "drop_duplicates",
    "drop_overlap",
    "drop_personal",
    "expand_few_shot",
    "export_data",
    "find_personal",
    "from_ranks",
    "import_data",
    "judge_pairs",
    "keep_consented",
    "keep_languages",
    "krippendorff_alpha",
    "measure_calibration",
    "measure_honesty",
    "merge_adapter",
    "open_dataset",
    "read_records",
    "redact",
    "register_format",
    "register_loss",
    "register_reward",
    "register_stage",
    "revise_responses",
    "run_demo",
    "run_study",
    "sample_responses",
    "score_reply",
    "score_responses",
    "screen_raters",
    "simulate_panel",
    "split_by_user",
    "train_dpo",
    "train_grpo",
    "train_ppo",
    "train_reward",
    "train_sft",
]
