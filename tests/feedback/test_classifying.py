import pytest

import preflab


@pytest.fixture
def classify_result(server, tmp_path):
    server.queue_responses("(F)", "No idea")
    rows = [{"prompt": "a"}, {"prompt": "b"}, {"prompt": "c", "Task": "chat"}]
    return preflab.classify_prompts(rows, "m", tmp_path / "out.jsonl", base_url=server.url, concurrency=1)


def test_only_unlabelled_prompts_are_classified(classify_result):
    assert (classify_result.tasks, classify_result.invalid) == ({"summarisation": 1}, 1)


def test_task_labels_reach_the_data_card(classify_result, tmp_path):
    curated = preflab.curate_data(classify_result.output, tmp_path / "curated.jsonl", language_share=False)
    assert curated.tasks == {"summarisation": 1, "chat": 1}
