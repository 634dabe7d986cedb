"""Loading a policy or a reward model for inference, for full fine-tuning or for LoRA."""

import copy
from importlib.util import find_spec
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    BitsAndBytesConfig,
)
lazy from peft import LoraConfig

from preflab.errors import PreflabError
from preflab.models.device import DeviceConfig
from preflab.models.loading.loaded_source import copy_shared_weights
from preflab.models.loading.source import ModelSource
from preflab.models.rendering import Renderer
from preflab.models.scoring.scorer import Head
lazy from preflab.models.loading.lora import add_new_adapter, attach_adapter

_MAX_SMALL_PARAMETER_COUNT = 5e8


def load_renderer(source: ModelSource, template: str = "auto", *, follow_tokenizer: bool = False) -> Renderer:
    """`template` is "chat" to render plain prompts as user messages, "plain" not to, or "auto" to do as in training.

    For a model that preflab did not train, "auto" means "plain". With `follow_tokenizer`, it means "chat" if the
    tokenizer has a chat template.
    """
    tokenizer = source.load_tokenizer()
    if template != "auto":
        as_chat = template == "chat"
    elif source.manifest.as_chat is not None:
        as_chat = source.manifest.as_chat
    else:
        as_chat = follow_tokenizer and bool(tokenizer.chat_template)
    return Renderer(tokenizer, as_chat=as_chat)


def load_config(source: ModelSource) -> Any:
    """The config of the text model. For an adapter, it is the base model's."""
    return source.load_config().get_text_config()


def is_small_model(source: ModelSource) -> bool:
    """Whether its layers have at most about 500M parameters, so that an extra read of its weights is cheap."""
    config = load_config(source)
    parameter_count = 12 * getattr(config, "num_hidden_layers", 0) * getattr(config, "hidden_size", 0) ** 2
    return parameter_count <= _MAX_SMALL_PARAMETER_COUNT


def get_context_length(source: ModelSource) -> int | None:
    return getattr(load_config(source), "max_position_embeddings", None)


def load_model(
    source: ModelSource,
    head: Head,
    dtype: torch.dtype | str,
    *,
    allow_new_head: bool = False,
    allow_seq2seq: bool = False,
    **from_pretrained_options: Any,
) -> Any:
    """The model, with its adapter if it has one. With `allow_new_head`, a policy can be loaded as a reward model.

    The weights may share storage with a caller's loaded model, so call `make_trainable` before writing to them.
    """
    if head == "policy" and source.is_seq2seq and not allow_seq2seq:
        raise PreflabError(f"{source.name} is an encoder-decoder. It can sample and judge, but it cannot be trained.")
    if head == "policy" and source.is_reward_model:
        raise PreflabError(f"{source.name} is a reward model, and this needs a model that generates text.")
    if head == "reward" and not source.is_reward_model and not allow_new_head:
        raise PreflabError(
            f"{source.name} has no reward head. Make a reward model with `preflab train reward`, "
            "or for a DPO policy, pass the directory that preflab wrote."
        )

    model, missing_keys = _load_full_model(source.base, head, dtype=dtype, **from_pretrained_options)
    model.config.update(source.manifest.config)
    head_may_be_missing = head == "reward" and (source.is_adapter or not source.is_reward_model)
    if head_may_be_missing:  # the head, and an encoder's pooler, are new or come from the adapter
        backbone_prefix = f"{model.base_model_prefix}."
        missing_keys = {key for key in missing_keys if key.startswith(backbone_prefix) and ".pooler." not in key}
    if missing_keys:
        examples = ", ".join(sorted(missing_keys)[:3])
        raise PreflabError(f"{source.base.name} lacks the weights {examples}, so it cannot be used.")
    return attach_adapter(model, source, is_reward_model=head == "reward") if source.is_adapter else model


def get_quantization_options(device_config: DeviceConfig) -> dict[str, Any]:
    """The options of `load_model` for QLoRA (Dettmers et al. 2023)."""
    if not find_spec("bitsandbytes"):
        raise PreflabError("--four-bit needs bitsandbytes. Install it with: pip install 'preflab[qlora]'")
    quantization_config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=device_config.dtype,
        llm_int8_skip_modules=["lm_head", "score", "classifier", "pre_classifier", "pooler"],
    )
    return {"quantization_config": quantization_config, "device_map": {"": device_config.device}}


def make_trainable(
    model: Any,
    head: Head,
    *,
    use_lora: bool = False,
    lora_rank: int | None = None,
    peft_config: LoraConfig | None = None,
) -> Any:
    """Prepare a model from `load_model` for training. `peft_config` implies `use_lora`.

    Full fine-tuning merges an existing adapter. LoRA continues to train it, so one adapter holds every stage.
    """
    adapter_config = getattr(model, "peft_config", {}).get("default")
    if not use_lora and peft_config is None:
        if getattr(model, "is_quantized", False):
            raise PreflabError("The model is quantised, so only an adapter on it can be trained. Add --lora.")
        copy_shared_weights(model.parameters())
        return (model.merge_and_unload() if adapter_config else model).requires_grad_()
    if not adapter_config:
        return add_new_adapter(model, is_reward_model=head == "reward", rank=lora_rank, peft_config=peft_config)

    if peft_config is not None:
        raise PreflabError(
            "The model already has an adapter, so peft_config cannot apply. Pass lora=True in its place to continue "
            "training that adapter, or merge the adapter first."
        )
    if lora_rank not in (None, adapter_config.r):
        raise PreflabError(
            f"The model's adapter has rank {adapter_config.r}. For rank {lora_rank}, `preflab merge` it first."
        )
    return model


def copy_frozen_model(model: Any) -> Any:
    """A deep copy that shares the frozen weights, so that under LoRA a reference or a critic takes almost no memory."""
    frozen_weights = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
    return copy.deepcopy(model, memo=frozen_weights)


def _load_full_model(source: ModelSource, head: Head, **options: Any) -> tuple[Any, set[str]]:
    if head == "reward":
        label_count = len(source.config["id2label"]) if "id2label" in source.config else 2  # transformers' default
        if source.is_reward_model and label_count != 1:
            raise PreflabError(f"{source.name} has several outputs. To reward one, write classifier:NAME#LABEL.")
        model, missing_keys = source.load_pretrained(AutoModelForSequenceClassification, num_labels=1, **options)
    else:
        auto_class = AutoModelForSeq2SeqLM if source.is_seq2seq else AutoModelForCausalLM
        model, missing_keys = source.load_pretrained(auto_class, **options)

    for module in model.modules():
        # Otherwise bitsandbytes switches permanently to a CPU kernel that has no backward pass.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    if head == "reward" and hasattr(model, "score"):
        model.score.float()
        if "score.weight" in missing_keys:  # every reward starts at 0, at any scale of the hidden states
            torch.nn.init.zeros_(model.score.weight)
    return model, missing_keys
