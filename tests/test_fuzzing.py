"""A mutated config or API response gives a result or a PreflabError, never a traceback."""

import copy
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import preflab
from preflab import PreflabError
from preflab.study.config import StudySettings
from preflab.study.stages import STAGES
from tests.files import SUPPORT_PATH, write_jsonl
from tests.honesty.helpers import JSON_REPLIES

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.floats()
    | st.sampled_from(["", "sft", "dpo", "x\0", "a" * 300, "/", "judge:"])
)
MAPPING_KEYS = st.sampled_from(["path", "do", "a", 1, None])
VALUES = st.recursive(
    SCALARS,
    lambda elements: st.lists(elements, max_size=2) | st.dictionaries(MAPPING_KEYS, elements, max_size=2),
    max_leaves=3,
)
STAGE_KEYS = {argument.name for command in STAGES for argument in command.arguments}
CONFIG_KEYS = sorted({*StudySettings.model_fields, *STAGE_KEYS, "models", "do", "beta", "loss", "arms", "n"})


def list_entries(value):
    """The (container, key) of every entry in nested dicts and lists."""
    if not isinstance(value, dict | list):
        return []
    keys = list(value) if isinstance(value, dict) else range(len(value))
    return [*[(value, key), *list_entries(value[key])] for key in keys]


@settings(max_examples=400)
@given(st.data())
def test_mutated_config_raises_only_user_errors(llama, tmp_path, data):
    config = {
        "data": str(SUPPORT_PATH),
        "model": str(llama),
        "stages": {"curate": {}, "sft": {"lr": 1}, "judge": {}},
        "arms": {"a": {"labels": "curate", "method": "ppo"}, "b": {"reward": "exact", "method": "best-of-n"}},
        "methods": {"ppo": {}},
        "compare": {"evaluator": "exact"},
        "honesty": {},
        "labels": {"ai": "judge"},
    }
    container, key = data.draw(st.sampled_from(list_entries(config)))
    if isinstance(container[key], dict) and data.draw(st.booleans()):
        container, key = container[key], data.draw(st.sampled_from(CONFIG_KEYS))
    container[key] = data.draw(VALUES)

    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    with pytest.MonkeyPatch.context() as patch, suppress(PreflabError, OSError):
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert preflab.run_study(tmp_path / "study.yaml", tmp_path / "out", dry_run=True).stages


@settings(max_examples=400)
@given(st.data())
def test_mutated_api_response_raises_only_user_errors(tmp_path, data):
    api_response = copy.deepcopy(data.draw(st.sampled_from(list(JSON_REPLIES.values()))))
    container, key = data.draw(st.sampled_from(list_entries(api_response)))
    container[key] = data.draw(VALUES)
    for responses in ([api_response], write_jsonl(tmp_path / "responses.jsonl", [api_response])):
        with suppress(PreflabError):
            detections = preflab.detect_hallucinations(responses, tmp_path / "out.html").responses
            assert all(0 <= detection.epr < 2 for detection in detections)
