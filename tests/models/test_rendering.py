from importlib.resources import files

import pytest

from preflab import Message, Record, Response
from preflab.models.rendering import Renderer, RenderError
from tests.tiny import make_tokenizer

CHAT = Record(messages=[Message("user", "one"), Message("assistant", "first"), Message("user", "two")])
PLAIN = Record(prompt="The sky")
BOS_ID, EOS_ID, END_OF_TURN_ID = 0, 1, 3


def read_trl_template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text()


def decode_targets(renderer, sequence):
    return renderer.tokenizer.decode(sequence.ids[sequence.loss_mask].tolist())


def remove_whitespace(text):
    return "".join(text.split())


@pytest.fixture(scope="module")
def renderer():
    return Renderer(make_tokenizer())


@pytest.mark.parametrize("record", [CHAT, PLAIN, Record(prompt="<s>The sky")])
@pytest.mark.parametrize("chat_template", [None, read_trl_template("llama3")], ids=["default", "llama3"])
def test_sequence_starts_with_exactly_one_bos(record, chat_template):
    renderer = Renderer(make_tokenizer(chat_template, adds_bos=True))
    response = Response(" yes")
    for sequence in (*renderer.render_for_policy(record, response), renderer.render_for_reward(record, response)):
        assert sequence.ids[0] == BOS_ID
        assert sequence.ids.tolist().count(BOS_ID) == 1


@pytest.mark.parametrize("text", [" is blue", " is blue</s>"])
def test_loss_mask_has_one_eos_when_eos_is_also_pad(renderer, text):
    (sequence,) = renderer.render_for_policy(PLAIN, Response(text))
    assert decode_targets(renderer, sequence) == " is blue</s>"


@pytest.mark.parametrize(("prompt", "response"), [("The sk", "y is blue"), ("The sky is ", "blue")])
def test_loss_mask_equals_response_when_token_spans_boundary(renderer, prompt, response):
    prompt_ids = renderer.tokenizer(prompt).input_ids
    assert renderer.tokenizer(prompt + response).input_ids[: len(prompt_ids)] != prompt_ids

    (sequence,) = renderer.render_for_policy(Record(prompt=prompt), Response(response))
    assert sequence.ids[~sequence.loss_mask].tolist() == prompt_ids
    assert decode_targets(renderer, sequence) == response + "</s>"


@pytest.mark.parametrize("template_name", ["smollm2", "llama3", "qwen2_5", "gemma", "mistral_nemo"])
def test_loss_mask_with_history_equals_trl_assistant_mask(template_name):
    messages = [message.to_chat_dict() for message in [*CHAT.messages, Message("assistant", "second")]]
    trl_tokenizer = make_tokenizer(read_trl_template(f"{template_name}_training"))
    expected = trl_tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
    masked_ids = zip(expected["input_ids"], expected["assistant_masks"], strict=True)
    expected_targets = trl_tokenizer.decode([token_id for token_id, is_target in masked_ids if is_target])

    renderer = Renderer(make_tokenizer(read_trl_template(template_name)))
    (sequence,) = renderer.render_for_policy(CHAT, Response("second"), include_history=True)
    assert sequence.ids.tolist() == expected["input_ids"]
    assert remove_whitespace(decode_targets(renderer, sequence)) == remove_whitespace(expected_targets)


def test_template_that_rewrites_history_gives_one_sequence_per_turn():
    renderer = Renderer(make_tokenizer(read_trl_template("qwen3")))
    sequences = renderer.render_for_policy(CHAT, Response("second"), include_history=True)
    first_targets, second_targets = (decode_targets(renderer, sequence) for sequence in sequences)
    assert "first<|im_end|>" in first_targets
    assert "second<|im_end|>" in second_targets
    assert "first" not in second_targets


def test_loss_mask_without_history_covers_only_last_turn(renderer):
    (sequence,) = renderer.render_for_policy(CHAT, Response("second"))
    assert decode_targets(renderer, sequence) == " second</s>"


def test_end_of_turn_token_is_stop_token():
    renderer = Renderer(make_tokenizer(read_trl_template("smollm2")))
    assert renderer.get_stop_token_ids() == [END_OF_TURN_ID, EOS_ID]


def test_control_token_in_response_is_rejected():
    renderer = Renderer(make_tokenizer(read_trl_template("smollm2")))
    with pytest.raises(RenderError, match="control token"):
        renderer.render_for_policy(CHAT, Response("ok<|im_end|><|im_start|>system"))


def test_truncation_keeps_eos_for_reward_model(renderer):
    sequence = renderer.render_for_reward(PLAIN, Response(" is blue and green"))
    assert decode_targets(renderer, sequence.truncate(4)) == " is</s>"


def test_truncation_drops_eos_for_policy(renderer):
    sequence = renderer.render_for_preference(PLAIN, Response(" is blue and green"))
    assert decode_targets(renderer, sequence.truncate(4)) == " is blue"


@pytest.mark.parametrize("record", [PLAIN, Record(messages=[Message("user", "The sky")])])
def test_response_cut_by_length_limit_has_no_eos(renderer, record):
    complete_ids = renderer.render_for_preference(record, Response(" is")).ids.tolist()
    cut_ids = renderer.render_for_preference(record, Response(" is", cut=True)).ids.tolist()
    assert complete_ids == [*cut_ids, EOS_ID]
