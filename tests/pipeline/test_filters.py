"""The consent, language and decontamination filters."""

import pytest

import preflab
from preflab import PreflabError, Shot
from tests.pipeline.helpers import create_labelled_record, create_prompt_rows, get_prompts

ENGLISH = "Please write a short story about the weather in the mountains."
GERMAN = "Bitte schreibe eine kurze Geschichte über das Wetter."
TOO_SHORT = "2+2?"
LANGUAGE_ROWS = create_prompt_rows([ENGLISH, GERMAN, TOO_SHORT])

WORDS = [f"w{index}" for index in range(20)]
TEMPLATE = " ".join(f"t{index}" for index in range(15))
EVALUATION_ROWS = create_prompt_rows(
    [" ".join(WORDS), "Who wrote Hamlet?", *(f"{TEMPLATE} q{index}" for index in range(20))]
)


def test_only_affirmative_values_are_consent():
    values = [True, " Yes", "no", None, 0, 1]
    rows = [{"prompt": f"q{index}", "Consent": value} for index, value in enumerate(values)]
    assert get_prompts(preflab.keep_consented(rows, "consent")) == ["q0", "q1", "q5"]


def test_refusal_drops_whole_conversation():
    rows = [{"prompt": "a", "conversation": "c", "ok": False}, {"prompt": "b", "conversation": "c", "ok": True}]
    assert preflab.keep_consented(rows, "ok") == []


def test_non_boolean_consent_is_rejected():
    with pytest.raises(PreflabError, match="'maybe'"):
        preflab.keep_consented([{"prompt": "q", "ok": "maybe"}], "ok")


def test_language_shares_are_estimated():
    assert preflab.curate_data(LANGUAGE_ROWS).languages == pytest.approx({"en": 1 / 3, "de": 1 / 3, "unknown": 1 / 3})


def test_language_filter_drops_only_identified_other_languages():
    assert get_prompts(preflab.keep_languages(LANGUAGE_ROWS, "EN")) == [ENGLISH, TOO_SHORT]


def test_unknown_language_code_is_rejected():
    with pytest.raises(PreflabError, match="Did you mean 'en'"):
        preflab.keep_languages(LANGUAGE_ROWS, "english")


@pytest.mark.parametrize(
    "prompt",
    [
        pytest.param("Solve: " + " ".join(WORDS[1:14]).upper(), id="13-gram in upper case"),
        pytest.param("who wrote  hamlet", id="short prompt without punctuation"),
        pytest.param(f"{TEMPLATE} q3", id="whole templated prompt"),
    ],
)
def test_contaminated_prompt_is_dropped(prompt):
    assert preflab.drop_overlap(create_prompt_rows([prompt]), EVALUATION_ROWS) == []


@pytest.mark.parametrize(
    "prompt",
    [
        pytest.param(" ".join(WORDS[:12]), id="12-gram"),
        pytest.param("Who wrote Hamlet and when?", id="superstring of short prompt"),
        pytest.param(f"{TEMPLATE} new", id="template only"),
    ],
)
def test_uncontaminated_prompt_is_kept(prompt):
    rows = create_prompt_rows(["Who wrote Hamlet?", prompt])
    assert get_prompts(preflab.drop_overlap(rows, EVALUATION_ROWS)) == [prompt]


def test_few_shot_queries_are_decontaminated():
    record = create_labelled_record("Answer", shots=[Shot("Who wrote Hamlet?", "S"), Shot("b", "c")])
    assert preflab.drop_overlap([record], create_prompt_rows(["who wrote hamlet"])) == []
