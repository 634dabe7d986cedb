"""The token budget and the decision to compile, from the GPU, the model and the length of the run."""

from collections.abc import Sequence

from preflab.models.scoring.scorer import Scorer

_MIN_TOKEN_BUDGET, _MAX_TOKEN_BUDGET = 1024, 16384
_USABLE_MEMORY_FRACTION = 0.75  # the rest is for fragmentation, and for the temporaries of the backward pass
_MIN_COMPILED_FLOPS = 6e16  # about 3 minutes on an H100; in a longer run, compilation saves more time than it takes


def is_worth_compiling(scorer: Scorer, token_count: float) -> bool:
    """Whether training on `token_count` tokens in this process, at 6 FLOPs per parameter and token, is long enough."""
    parameter_count = sum(weight.numel() for weight in scorer.parameters())
    return 6 * parameter_count * token_count >= _MIN_COMPILED_FLOPS


def select_token_budget(scorer: Scorer, trainable_models: Sequence[Scorer], *, is_checkpointed: bool) -> int:
    """The tokens per pass whose activations fit in memory with the optimiser state of all `trainable_models`."""
    config = scorer.model.config
    weights = (*model.parameters() for model in trainable_models)
    trainable_count = sum(weight.numel() for weight in weights if weight.requires_grad)
    # Bytes per trainable weight: 4 for its gradient, 8 for Adam's moments, and 2 for autocast's copy.
    free_bytes = scorer.device_config.get_free_memory() - 14 * trainable_count
    # Bytes that one layer saves for one token: four bfloat16 MLP activations, and the inputs of norms and projections.
    mlp_size = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    layer_bytes = 8 * mlp_size + 24 * config.hidden_size
    if is_checkpointed:
        token_bytes = layer_bytes + config.num_hidden_layers * 4 * config.hidden_size
    else:
        token_bytes = layer_bytes * config.num_hidden_layers
    token_bytes += 2 * config.vocab_size  # the output head's residuals
    budget = int(_USABLE_MEMORY_FRACTION * free_bytes / token_bytes) // _MIN_TOKEN_BUDGET * _MIN_TOKEN_BUDGET
    return min(max(budget, _MIN_TOKEN_BUDGET), _MAX_TOKEN_BUDGET)
