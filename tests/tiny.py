"""Tiny models with random weights, built without a download, and unpacked forward passes as test oracles."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, PreTrainedTokenizerFast

SLIDING_WINDOW = 8
_COMMON_CONFIG = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 320,
    "initializer_range": 0.1,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
_GQA_CONFIG = {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
_HYBRID_ATTENTION_CONFIG = {"sliding_window": SLIDING_WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": _GQA_CONFIG,
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"intermediate_size": 96},
    "qwen2": _GQA_CONFIG | _HYBRID_ATTENTION_CONFIG | {"use_sliding_window": True},
    "qwen3": _GQA_CONFIG | _HYBRID_ATTENTION_CONFIG | {"use_sliding_window": True},
    "gemma": _GQA_CONFIG,
    "gemma2": _GQA_CONFIG | _HYBRID_ATTENTION_CONFIG | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": _GQA_CONFIG | _HYBRID_ATTENTION_CONFIG,
    "mistral": _GQA_CONFIG | {"sliding_window": SLIDING_WINDOW},
    "olmo2": _GQA_CONFIG,
    "phi3": _GQA_CONFIG | {"sliding_window": SLIDING_WINDOW},
    "bloom": {},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "bert": {"intermediate_size": 96},
}


def make_model(architecture, head="policy", **config_overrides):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture, **_COMMON_CONFIG | ARCHITECTURES[architecture] | config_overrides, num_labels=1
    )
    auto_class = AutoModelForCausalLM if head == "policy" else AutoModelForSequenceClassification
    return auto_class.from_config(config, attn_implementation="eager").eval()


def make_tokenizer(template=None, *, adds_bos=False):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special_tokens = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(["The sky is blue and the grass is green. User: yes Assistant: no good bad"], trainer)
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=template
    )


def save_model(directory, architecture, **config_overrides):
    make_model(architecture, **config_overrides).save_pretrained(directory)
    make_tokenizer().save_pretrained(directory)
    return directory


def compute_reference_logprob(model, ids, loss_mask):
    """The summed log-probability of the tokens in `loss_mask`, from an ordinary forward pass."""
    ids = torch.as_tensor(ids).long()
    logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1)
    return logprobs.gather(1, ids[1:, None])[torch.as_tensor(loss_mask)[1:]].sum()


@torch.no_grad()
def compute_response_logprob(model, prompt, response):
    """log p(response + EOS | prompt)."""
    tokenizer = make_tokenizer()
    prompt_length = len(tokenizer(prompt).input_ids)
    ids = tokenizer(prompt + response + "</s>").input_ids
    return float(compute_reference_logprob(model, ids, torch.arange(len(ids)) >= prompt_length))


def flatten_gradients(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])


def assert_same_gradients(actual, expected):
    assert expected.norm() > 0
    assert (actual - expected).norm() < 1e-4 * expected.norm()
