import copy
import json

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel
from transformers import AutoModelForCausalLM

import preflab
from preflab import PreflabError
from preflab.models.loading.lora import serialize_peft_config
from preflab.models.loading.weights import make_trainable
from tests.tiny import make_model, save_model
from tests.trainers.helpers import create_pairs


def add_adapter(peft_config, architecture="llama", head="policy", **options):
    return make_trainable(make_model(architecture, head), head, peft_config=peft_config, **options)


def list_trainable_names(model):
    return [name for name, weight in model.named_parameters() if weight.requires_grad]


def test_only_target_modules_are_trainable():
    names = list_trainable_names(add_adapter(LoraConfig(target_modules=["q_proj"])))
    assert len(names) == 4  # A and B in each of two layers
    assert all(".q_proj.lora_" in name for name in names)


@pytest.mark.parametrize(("use_rslora", "expected_scaling"), [(False, 12 / 4), (True, 12 / 4**0.5)])
def test_scaling_follows_peft_config(use_rslora, expected_scaling):
    model = add_adapter(LoraConfig(r=4, lora_alpha=12, use_rslora=use_rslora))
    assert model.get_submodule("base_model.model.model.layers.0.self_attn.q_proj").scaling == {
        "default": expected_scaling
    }


def test_lora_dropout_is_disabled_with_a_message(capsys):
    assert add_adapter(LoraConfig(lora_dropout=0.05)).peft_config["default"].lora_dropout == 0
    assert "lora_dropout=0, not 0.05" in capsys.readouterr().err


def test_dora_trains_magnitude_vectors():
    assert any("lora_magnitude_vector" in name for name in list_trainable_names(add_adapter(LoraConfig(use_dora=True))))


@pytest.mark.parametrize(("architecture", "head"), [("gpt2", "policy"), ("llama", "reward")])
def test_peft_config_is_not_modified(architecture, head):
    peft_config = LoraConfig(target_modules="all-linear", modules_to_save=["ln_f", "norm"])
    original = copy.deepcopy(peft_config)
    add_adapter(peft_config, architecture, head)
    assert peft_config == original


def test_task_type_follows_head():
    model = add_adapter(LoraConfig(task_type="CAUSAL_LM"), head="reward")
    assert model.peft_config["default"].task_type == "SEQ_CLS"


def test_reward_head_is_trainable():
    assert any(".score." in name for name in list_trainable_names(add_adapter(LoraConfig(), head="reward")))


@pytest.mark.parametrize(
    ("peft_config", "message"),
    [
        (LoraConfig(init_lora_weights="pissa"), "init_lora_weights='pissa'"),
        (LoraConfig(init_lora_weights=False), "init_lora_weights=False"),
        (LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[5]), "alora_invocation_tokens"),
        (LoraConfig(layer_replication=[(0, 2), (1, 2)]), "layer_replication"),
        (LoraConfig(target_modules=["absent"]), "absent"),
        (IA3Config(), "must be a peft.LoraConfig"),
    ],
)
def test_unsupported_peft_config_is_rejected(peft_config, message):
    with pytest.raises(PreflabError, match=message):
        add_adapter(peft_config)


def test_conflicting_lora_rank_is_rejected():
    with pytest.raises(PreflabError, match="lora_rank=4 conflicts"):
        add_adapter(LoraConfig(r=8), lora_rank=4)


def test_peft_config_is_rejected_for_model_with_adapter():
    with pytest.raises(PreflabError, match="already has an adapter"):
        make_trainable(add_adapter(LoraConfig()), "policy", peft_config=LoraConfig())


def test_serialized_config_has_only_options_that_affect_training():
    peft_config = LoraConfig(r=4, target_modules=["v_proj", "q_proj"], use_dora=True, task_type="CAUSAL_LM")
    expected = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"], "use_dora": True}
    assert json.loads(json.dumps(serialize_peft_config(peft_config))) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head"]},
        {"modules_to_save": ["embed_tokens"]},
        {"trainable_token_indices": [5, 6]},
    ],
)
def test_merged_adapter_on_tied_embeddings_gives_the_same_logits(tmp_path, options):
    base = save_model(tmp_path / "base", "llama", tie_word_embeddings=True)
    preflab.train_sft(create_pairs(4), base, tmp_path / "adapter", peft_config=LoraConfig(**options), lr=0.05, epochs=3)
    preflab.merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    input_ids = torch.arange(3, 20)[None]
    torch.testing.assert_close(merged(input_ids).logits, adapted(input_ids).logits, atol=1e-4, rtol=1e-4)
