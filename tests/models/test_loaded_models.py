"""Models that the caller passes as objects."""

import copy
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM, IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaForCausalLM

import preflab
from preflab import LoadedModel, PreflabError, Record
from preflab.models.classifier import Classifier
from preflab.models.loading.manifest import Manifest
from preflab.models.loading.saving import check_model_output, save_model
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import get_quantization_options, load_model, load_renderer, make_trainable
from preflab.models.scoring.scorer import Scorer
from tests import tiny
from tests.models.helpers import CPU, make_sequences
from tests.tiny import make_model, make_tokenizer

INPUT_IDS = torch.tensor([[5, 9, 200, 17, 31]])


def resolve_loaded(model, tokenizer=None):
    return ModelSource.resolve(LoadedModel(model, tokenizer or make_tokenizer()))


@torch.no_grad()
def compute_logits(model):
    was_training = model.training
    logits = model.eval()(INPUT_IDS).logits
    model.train(was_training)
    return logits


def load_logits(model, head="policy", dtype=torch.float32):
    return compute_logits(load_model(ModelSource.resolve(model), head, dtype))


@torch.no_grad()
def perturb_weights(model):
    model.get_input_embeddings().weight[5] += 0.5
    return model


def make_peft_model(architecture="llama", head="policy", base_model=None, adapter_name="default", **lora_options):
    config = LoraConfig(**{"target_modules": "all-linear", "init_lora_weights": False} | lora_options)
    return get_peft_model(base_model or make_model(architecture, head), config, adapter_name)


def train_one_step(source, head="policy", *, use_lora, peft_config=None):
    model = load_model(source, head, torch.float32, allow_new_head=True)
    model = make_trainable(model, head, use_lora=use_lora, peft_config=peft_config)
    scorer = Scorer(model, head, CPU)
    scorer(scorer.collate_batch(make_sequences()[:2])).sum().backward()
    torch.optim.SGD(scorer.parameters(), lr=0.01).step()
    return model


def train_to_directory(source, directory, *, use_lora, needs_start=False):
    """Returns the trained model's logits."""
    model = train_one_step(source, use_lora=use_lora)
    save_model(model, load_renderer(source), directory, Manifest(method="dpo"), start=source, needs_start=needs_start)
    return compute_logits(model)


def list_subdirectories(directory):
    return [path for path in directory.iterdir() if path.is_dir()]


MODEL_FACTORIES = {
    "from config": lambda: make_model("llama"),
    "tied embeddings": lambda: make_model("gpt2"),
    "renamed keys": lambda: make_model("gpt_neox"),
    "unpacked": lambda: make_model("opt"),
    "LoRA": make_peft_model,
    "DoRA": lambda: make_peft_model(use_dora=True),
    "PiSSA": lambda: make_peft_model(init_lora_weights="pissa"),
    "trained biases": lambda: make_peft_model("gpt_neox", bias="all"),
    "saved modules": lambda: make_peft_model(modules_to_save=["norm"], trainable_token_indices=[5]),
    "named adapter": lambda: make_peft_model(adapter_name="helpful"),
    "injected adapter": lambda: make_peft_model().get_base_model(),
    "merged adapter": lambda: make_peft_model().merge_and_unload(),
}


@pytest.mark.parametrize("kind", MODEL_FACTORIES)
def test_rebuilt_policy_has_same_logits(kind):
    model = MODEL_FACTORIES[kind]()
    with torch.no_grad():
        for weight in model.parameters():  # so that every copy that peft made differs from its original
            weight += 0.01 * torch.randn_like(weight)
    torch.testing.assert_close(load_logits(resolve_loaded(model)), compute_logits(model))


@pytest.mark.parametrize("architecture", ["llama", "bert"])
@pytest.mark.parametrize("lora_options", [None, {"target_modules": None}, {"task_type": "SEQ_CLS"}], ids=str)
def test_rebuilt_reward_model_has_same_logits(architecture, lora_options):
    model = make_model(architecture, "reward")
    if lora_options is not None:
        model = make_peft_model(base_model=model, **lora_options)
    torch.testing.assert_close(load_logits(resolve_loaded(model), "reward"), compute_logits(model))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_weights_are_converted_to_requested_dtype(dtype):
    model = make_model("llama").to(dtype)
    rebuilt = load_model(resolve_loaded(model), "policy", torch.float32)
    torch.testing.assert_close(rebuilt.lm_head.weight, model.lm_head.weight.float(), rtol=0, atol=0)


def test_compiled_model_is_unwrapped():
    model = make_model("llama")
    assert resolve_loaded(torch.compile(model)).identity == resolve_loaded(model).identity


def test_classifier_accepts_loaded_model():
    model, tokenizer = make_model("bert", "reward"), make_tokenizer()
    expected = model(**tokenizer("The sky", return_tensors="pt")).logits.sigmoid().item()
    probabilities = Classifier(LoadedModel(model, tokenizer)).predict_probabilities(["The sky"])
    assert probabilities.item() == pytest.approx(expected, abs=1e-5)


def test_renderer_uses_tokenizer_in_memory():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["<tool>"])
    tokenizer.chat_template = "{{ messages[0].content }}<tool>"
    renderer = load_renderer(resolve_loaded(make_model("llama"), tokenizer), "chat")
    assert renderer.render_prompt(Record(prompt="The")) == tokenizer("The<tool>").input_ids


def test_frozen_weights_are_not_copied():
    model = make_model("llama")
    trained = train_one_step(resolve_loaded(model), use_lora=True)
    assert trained.get_input_embeddings().weight.data_ptr() == model.get_input_embeddings().weight.data_ptr()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("head", ["policy", "reward"])
def test_frozen_weights_on_gpu_are_not_copied(head):
    model = make_model("llama").to("cuda", torch.bfloat16)
    rebuilt = load_model(resolve_loaded(model), head, torch.bfloat16, allow_new_head=True)
    assert rebuilt.get_input_embeddings().weight.data_ptr() == model.get_input_embeddings().weight.data_ptr()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_identity_does_not_depend_on_device():
    assert resolve_loaded(make_peft_model().cuda()).identity == resolve_loaded(make_peft_model()).identity


def capture_state(model, tokenizer):
    return {
        "logits": compute_logits(model).tolist(),
        "weights": {name: weight.tolist() for name, weight in model.state_dict().items()},
        "gradients": [(weight.requires_grad, weight.grad) for weight in model.parameters()],
        "modules": [(type(module), module.training, sorted(vars(module))) for module in model.modules()],
        "config": (model.config.to_dict(), model.config._attn_implementation, model.generation_config.to_dict()),
        "peft_config": copy.deepcopy(getattr(model, "peft_config", None)),
        "tokenizer": (tokenizer.pad_token, tokenizer.chat_template, tokenizer.backend_tokenizer.to_str()),
    }


@pytest.mark.parametrize("head", ["policy", "reward"])
@pytest.mark.parametrize("use_lora", [False, True])
@pytest.mark.parametrize("kind", ["tied embeddings", "trained biases"])
def test_training_does_not_modify_callers_objects(kind, use_lora, head, tmp_path):
    model, tokenizer = MODEL_FACTORIES[kind]().train(), make_tokenizer()
    expected = capture_state(model, tokenizer)
    source = resolve_loaded(model, tokenizer)
    trained = train_one_step(source, head, use_lora=use_lora)
    save_model(trained, load_renderer(source), tmp_path, Manifest(), start=source, needs_start=True)
    assert capture_state(model, tokenizer) == expected


def test_new_adapter_with_biases_does_not_modify_callers_weights():
    model = make_model("gpt_neox")
    train_one_step(resolve_loaded(model), use_lora=True, peft_config=LoraConfig(bias="all"))
    assert torch.equal(compute_logits(model), compute_logits(make_model("gpt_neox")))


def test_equal_models_have_equal_identity():
    used_tokenizer = make_tokenizer()
    used_tokenizer(["a", "b c"], padding=True, truncation=True, max_length=2)
    assert resolve_loaded(make_peft_model(), used_tokenizer).identity == resolve_loaded(make_peft_model()).identity


MODIFICATIONS = {
    "base weight": lambda model, _: perturb_weights(model),
    "adapter weight": lambda model, _: next(w for w in model.parameters() if w.requires_grad).data.add_(1),
    "lora_alpha": lambda model, _: setattr(model.peft_config["default"], "lora_alpha", 1),
    "config": lambda model, _: setattr(model.config, "rms_norm_eps", 0.1),
    "stop token": lambda model, _: setattr(model.generation_config, "eos_token_id", 7),
    "added token": lambda _, tokenizer: tokenizer.add_tokens(["<tool>"]),
    "chat template": lambda _, tokenizer: setattr(tokenizer, "chat_template", "{{ messages }}"),
}


@pytest.mark.parametrize("modification", MODIFICATIONS)
def test_modification_changes_identity(modification):
    loaded = LoadedModel(make_peft_model(), make_tokenizer())
    identity = ModelSource.resolve(loaded).identity
    MODIFICATIONS[modification](loaded.model, loaded.tokenizer)
    assert ModelSource.resolve(loaded).identity != identity


@pytest.fixture
def modified_model(llama):
    """Its `name_or_path` names a checkpoint with other weights."""
    return perturb_weights(AutoModelForCausalLM.from_pretrained(llama))


def test_adapter_on_modified_base_loads_after_move(modified_model, tmp_path):
    expected = train_to_directory(resolve_loaded(modified_model), tmp_path / "adapter", use_lora=True)
    moved_directory = (tmp_path / "adapter").rename(tmp_path / "moved")
    torch.testing.assert_close(load_logits(moved_directory), expected)


def test_adapter_on_modified_base_loads_with_peft(modified_model, tmp_path):
    expected = train_to_directory(resolve_loaded(modified_model), tmp_path, use_lora=True)
    torch.testing.assert_close(compute_logits(AutoPeftModelForCausalLM.from_pretrained(tmp_path)), expected)


def test_adapter_on_resized_base_merges(modified_model, tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens([f"<tool{index}>" for index in range(30)])
    modified_model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    expected = train_to_directory(resolve_loaded(modified_model, tokenizer), tmp_path / "adapter", use_lora=True)
    preflab.merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    torch.testing.assert_close(load_logits(tmp_path / "merged"), expected, atol=1e-4, rtol=1e-4)


def test_adapter_without_its_base_copy_fails(modified_model, tmp_path):
    train_to_directory(resolve_loaded(modified_model), tmp_path, use_lora=True)
    (base_directory,) = list_subdirectories(tmp_path)
    shutil.rmtree(base_directory)
    with pytest.raises(PreflabError, match=f"no model directory at {base_directory}"):
        load_logits(tmp_path)


@pytest.mark.parametrize("use_lora", [False, True])
@pytest.mark.parametrize("has_adapter", [False, True])
def test_required_start_is_restored_exactly(modified_model, has_adapter, use_lora, tmp_path):
    model = make_peft_model(base_model=modified_model) if has_adapter else modified_model
    train_to_directory(resolve_loaded(model), tmp_path / "policy", use_lora=use_lora, needs_start=True)
    moved_directory = (tmp_path / "policy").rename(tmp_path / "moved")
    torch.testing.assert_close(load_logits(ModelSource.resolve(moved_directory).start), compute_logits(model))


def test_merged_policy_keeps_its_start(modified_model, tmp_path):
    train_to_directory(resolve_loaded(modified_model), tmp_path / "adapter", use_lora=True, needs_start=True)
    preflab.merge_adapter((tmp_path / "adapter").rename(tmp_path / "moved"), tmp_path / "merged")
    start = ModelSource.resolve(tmp_path / "merged").start
    torch.testing.assert_close(load_logits(start), compute_logits(modified_model))


def test_start_is_saved_once_if_it_is_also_base(modified_model, tmp_path):
    train_to_directory(resolve_loaded(modified_model), tmp_path, use_lora=True, needs_start=True)
    assert len(list_subdirectories(tmp_path)) == 1


def test_snapshot_shares_base_copy_of_run(modified_model, tmp_path):
    source = resolve_loaded(modified_model)
    snapshot_directory = tmp_path / "steps" / "1"
    snapshot = train_one_step(source, use_lora=True)
    save_model(snapshot, load_renderer(source), snapshot_directory, Manifest(), start=source, run_directory=tmp_path)
    train_to_directory(source, tmp_path, use_lora=True)
    assert ModelSource.resolve(snapshot_directory).base == ModelSource.resolve(tmp_path).base


def test_start_that_is_not_required_is_not_saved(modified_model, tmp_path):
    train_to_directory(resolve_loaded(modified_model), tmp_path, use_lora=False)
    assert not list_subdirectories(tmp_path)
    with pytest.raises(PreflabError, match="only in memory"):
        load_logits(ModelSource.resolve(tmp_path).start)


def test_trained_model_recognizes_loaded_start(modified_model, llama, tmp_path):
    train_to_directory(resolve_loaded(modified_model), tmp_path, use_lora=False)
    assert ModelSource.resolve(tmp_path).was_trained_from(resolve_loaded(modified_model))
    assert not ModelSource.resolve(tmp_path).was_trained_from(ModelSource.resolve(llama))


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gpt_neox"])
def test_unmodified_checkpoint_is_linked_without_copy(architecture, tmp_path):
    checkpoint = tiny.save_model(tmp_path / "checkpoint", architecture)
    source = resolve_loaded(AutoModelForCausalLM.from_pretrained(checkpoint))
    train_to_directory(source, tmp_path / "adapter", use_lora=True, needs_start=True)
    assert ModelSource.resolve(tmp_path / "adapter").base.directory == checkpoint
    assert not list_subdirectories(tmp_path / "adapter")


@pytest.mark.parametrize("dtype", ["auto", "float32"])  # it is stored in float16
def test_unmodified_hub_model_is_linked_by_name(dtype, tmp_path):
    source = resolve_loaded(AutoModelForCausalLM.from_pretrained("EleutherAI/pythia-14m", dtype=dtype))
    assert source.create_link(tmp_path, tmp_path).checkpoint.name == "EleutherAI/pythia-14m"


def test_modified_config_is_not_linked_to_checkpoint(llama):
    assert resolve_loaded(AutoModelForCausalLM.from_pretrained(llama, rms_norm_eps=0.1)).checkpoint is None


def test_linked_checkpoint_that_changed_later_is_rejected(tmp_path):
    checkpoint = tiny.save_model(tmp_path / "checkpoint", "llama")
    source = resolve_loaded(AutoModelForCausalLM.from_pretrained(checkpoint))
    train_to_directory(source, tmp_path / "adapter", use_lora=True)
    tiny.save_model(checkpoint, "llama", initializer_range=0.2)
    with pytest.raises(PreflabError, match="has changed since"):
        load_logits(tmp_path / "adapter")


def test_output_cannot_overwrite_checkpoint_of_loaded_model(modified_model, llama):
    with pytest.raises(PreflabError, match="would overwrite the input"):
        check_model_output(llama, resolve_loaded(modified_model), [], overwrite=True)


@pytest.fixture(scope="module")
def trained_directory(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    train_to_directory(ModelSource.resolve(llama), directory, use_lora=False)
    return directory


def test_unmodified_model_keeps_manifest(trained_directory):
    source = resolve_loaded(AutoModelForCausalLM.from_pretrained(trained_directory))
    assert source.manifest == ModelSource.resolve(trained_directory).manifest


def test_modified_model_has_no_manifest(trained_directory):
    assert not resolve_loaded(perturb_weights(AutoModelForCausalLM.from_pretrained(trained_directory))).manifest.exists


def test_loaded_model_can_be_quantized(llama):
    pytest.importorskip("bitsandbytes")
    actual, expected = (
        compute_logits(load_model(source, "policy", torch.float32, **get_quantization_options(CPU)))
        for source in (resolve_loaded(make_model("llama")), ModelSource.resolve(llama))
    )
    torch.testing.assert_close(actual, expected)


@pytest.fixture
def quantized_model(llama):
    pytest.importorskip("bitsandbytes")
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    return AutoModelForCausalLM.from_pretrained(llama, quantization_config=config, device_map="cpu")


def test_rebuilt_quantized_model_has_same_logits(quantized_model):
    logits = load_logits(resolve_loaded(quantized_model))
    torch.testing.assert_close(logits, quantized_model.train()(INPUT_IDS).logits)


def test_adapter_on_quantized_model_loads(quantized_model, tmp_path):
    expected = train_to_directory(resolve_loaded(quantized_model), tmp_path, use_lora=True)
    torch.testing.assert_close(load_logits(tmp_path), expected)


def test_full_fine_tuning_of_quantized_model_is_rejected(quantized_model):
    with pytest.raises(PreflabError, match="Add --lora"):
        train_one_step(resolve_loaded(quantized_model), use_lora=False)


class CustomModel(LlamaForCausalLM):
    pass


def modify_model(model, modification):
    modification(model)
    return model


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: CustomModel(make_model("llama").config), "CustomModel is not one of transformers' own"),
        (lambda: make_peft_model(head="reward"), "targets the reward head"),
        (lambda: make_model("llama").to("meta"), "offloaded or sharded"),
        (lambda: get_peft_model(make_model("llama"), IA3Config()), "IA3, and not LoRA"),
        (
            lambda: get_peft_model(
                make_model("llama"), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
            ),
            "PROMPT_TUNING, and not LoRA",
        ),
        (lambda: make_peft_model(task_type="CAUSAL_LM", alora_invocation_tokens=[5]), "alora_invocation_tokens"),
        (lambda: modify_model(make_peft_model(), lambda model: model.merge_adapter()), "not merged"),
        (lambda: modify_model(make_peft_model(), lambda model: model.disable_adapter_layers()), "is enabled"),
        (lambda: modify_model(make_model("llama"), lambda model: model.model.layers.pop(1)), "lacks the weights"),
        (
            lambda: modify_model(make_model("llama"), lambda model: model.add_module("v", torch.nn.Linear(2, 2))),
            "from its config, which lacks v.bias",
        ),
        (
            lambda: modify_model(make_model("llama"), lambda model: setattr(model.config, "vocab_size", 9)),
            "Cannot rebuild",
        ),
    ],
)
def test_model_that_cannot_be_rebuilt_is_rejected(create_model, message):
    with pytest.raises(PreflabError, match=message):
        load_logits(resolve_loaded(create_model()))
