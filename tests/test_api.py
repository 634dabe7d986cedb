"""The Python API: its signatures, its static types, and chaining in memory."""

import inspect
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest

import preflab
from preflab import PreflabError
from preflab.study.commands import ALL_COMMANDS
from scripts.generate_api_stub import STUB_PATH
from tests.files import SUPPORT_PATH

TYPED_PROGRAM = """\
import preflab
data = preflab.open_dataset("votes.csv", map={"winner": "pick"}, splits=["train"])
preflab.train_dpo(data, "model", "out", beta=0.2, lr=1e-5, schedule="linear", eval_data="test.csv")
preflab.train_dop(data, "model", "out")  # error
preflab.train_dpo(data, "model", "out", bta=0.2)  # error
preflab.train_dpo(data, "model", "out", beta="high")  # error
preflab.train_sft(data, "model", "out", schedule="cosin")  # error
preflab.train_grpo(data, "model", "out")  # error
preflab.Source("votes.csv", mpa={})  # error
"""
HEAVY_MODULES = {"torch", "transformers", "matplotlib", "openai", "httpx2"}


def list_imported_modules(code):
    script = f"import sys, preflab\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.parametrize("name", preflab.__all__)
def test_public_name_has_a_docstring(name):
    assert getattr(preflab, name).__doc__


@pytest.mark.parametrize("name", [name for name in preflab.__all__ if name.islower()])
def test_public_function_has_no_catch_all_keywords(name):
    parameters = inspect.signature(getattr(preflab, name)).parameters.values()
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters)


@pytest.mark.parametrize("command", ALL_COMMANDS, ids=lambda command: command.function_name)
def test_help_describes_every_parameter(command):
    function = getattr(preflab, command.function_name)
    help_text = pydoc.render_doc(function).partition("Args:")[2]
    assert all(f"{name}: " in help_text for name in inspect.signature(function).parameters)
    assert ": None" not in help_text


def test_stub_is_up_to_date():
    """In a new process, since the classes that other tests register would add keywords."""
    script = "from scripts.generate_api_stub import render_stub; print(render_stub(), end='')"
    expected = subprocess.check_output([sys.executable, "-c", script], cwd=STUB_PATH.parents[1], encoding="utf-8")
    assert STUB_PATH.read_text(encoding="utf-8") == expected, "run `make generate`"


def test_mypy_rejects_exactly_the_invalid_calls(tmp_path):
    package = Path(preflab.__file__).parent
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    # Following imports would type-check torch, which takes minutes.
    options = ["--config-file=", "--follow-imports=skip", "--ignore-missing-imports", f"--cache-dir={tmp_path}"]
    command = [sys.executable, "-m", "mypy", *options, package / "__init__.py", STUB_PATH, tmp_path / "program.py"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    error_lines = {
        int(line.split(":")[1]) for line in output.splitlines() if "program.py" in line and " error:" in line
    }
    assert error_lines == {number for number, line in enumerate(TYPED_PROGRAM.splitlines(), 1) if "# error" in line}


def test_unknown_keyword_gets_a_suggestion():
    with pytest.raises(PreflabError, match="Did you mean 'eval_data'"):
        preflab.train_dpo(SUPPORT_PATH, "model", "out", eval_dataset=SUPPORT_PATH)


def test_cli_help_imports_no_array_library():
    modules = list_imported_modules("from preflab.cli.main import create_cli; create_cli()")
    assert not modules & {*HEAVY_MODULES, "numpy", "pyarrow", "pandas"}


def test_data_commands_import_no_torch(tmp_path):
    code = f"preflab.audit_labels(preflab.curate_data({str(SUPPORT_PATH)!r}, {str(tmp_path / 'out.jsonl')!r}).dataset)"
    assert not list_imported_modules(code) & HEAVY_MODULES


def test_chain_in_memory_equals_chain_through_files(llama, tmp_path):
    def run_chain(*outputs):
        curated = preflab.curate_data(SUPPORT_PATH, outputs[0], cap=1).dataset
        sampled = preflab.sample_responses(curated, llama, outputs[1], samples=2, new_tokens=3).dataset
        return list(preflab.simulate_panel(sampled, outputs[2], truth="regex:e").dataset)

    assert run_chain(None, None, None) == run_chain(*(tmp_path / f"{index}.parquet" for index in range(3)))


def test_chain_in_memory_writes_nothing_to_the_working_directory(llama, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))
    curated = preflab.curate_data(preflab.import_data(SUPPORT_PATH).dataset, cap=1).dataset
    assert len(preflab.sample_responses(curated, llama, samples=1, new_tokens=1).dataset) == len(curated)
    assert not list(Path().iterdir())


def test_dataset_of_an_iterator_can_be_read_twice():
    dataset = preflab.open_dataset(preflab.read_records(SUPPORT_PATH))
    assert list(dataset) == list(dataset) == list(preflab.read_records(SUPPORT_PATH))


def test_dataset_survives_conversion_to_pandas():
    dataset = preflab.open_dataset(SUPPORT_PATH)
    assert list(preflab.open_dataset(dataset.to_pandas())) == list(dataset)


def test_dataset_does_not_overwrite_its_source(tmp_path):
    preflab.open_dataset(SUPPORT_PATH).write_file(tmp_path / "records.jsonl")
    with pytest.raises(PreflabError, match="would overwrite the input"):
        preflab.open_dataset(tmp_path / "records.jsonl").write_file(tmp_path / "records.jsonl")


def test_pickled_result_keeps_its_dataset():
    result = preflab.curate_data(SUPPORT_PATH)
    assert list(pickle.loads(pickle.dumps(result)).dataset) == list(result.dataset)


def test_dataset_is_not_part_of_the_json():
    assert not any("dataset" in key for key in preflab.curate_data(SUPPORT_PATH).to_dict())


def test_repr_is_short():
    assert len(repr(preflab.audit_labels(SUPPORT_PATH))) < 200


def test_notebook_shows_the_report_in_a_sandbox():
    html = preflab.audit_labels(SUPPORT_PATH)._repr_html_()
    assert html.startswith('<iframe sandbox srcdoc="&lt;!doctype html&gt;')
    assert "Label audit" in html


def test_reward_file_is_protected_from_the_output(tmp_path):
    preflab.open_dataset(SUPPORT_PATH).write_file(tmp_path / "votes.jsonl")
    with pytest.raises(PreflabError, match="would overwrite the input"):
        preflab.simulate_panel(SUPPORT_PATH, tmp_path / "votes.jsonl", truth=f"votes:{tmp_path / 'votes.jsonl'}")


@pytest.mark.parametrize(
    ("inner_options", "outer_options"),
    [({"splits": ["train"]}, {"splits": ["train", "test"]}), ({"weight": 0.5}, {"weight": 0.2})],
)
def test_reopening_a_dataset_equals_reopening_its_file(tmp_path, inner_options, outer_options):
    inner = preflab.open_dataset(preflab.curate_data(SUPPORT_PATH, test=0.3).dataset, **inner_options)
    inner.write_file(tmp_path / "inner.parquet")
    expected = list(preflab.open_dataset(tmp_path / "inner.parquet", **outer_options))
    assert list(preflab.open_dataset(inner, **outer_options)) == expected


def test_file_under_a_reopened_dataset_is_protected(tmp_path):
    preflab.import_data(SUPPORT_PATH, tmp_path / "records.jsonl")
    reopened = preflab.open_dataset(preflab.open_dataset(tmp_path / "records.jsonl", weight=0.5), weight=0.5)
    with pytest.raises(PreflabError, match="would overwrite the input"):
        preflab.import_data(reopened, tmp_path / "records.jsonl")


def test_dataset_of_a_replaced_output_is_refused(tmp_path):
    first_result = preflab.import_data(SUPPORT_PATH, tmp_path / "records.parquet")
    preflab.import_data([{"prompt": "Hello"}], tmp_path / "records.parquet")
    with pytest.raises(PreflabError, match="has changed since"):
        list(first_result.dataset)


def test_transform_of_a_hugging_face_dataset_is_applied():
    rows = datasets.Dataset.from_list([{"prompt": "Hello"}])
    transformed = rows.with_transform(lambda batch: {"prompt": [f"{text}!" for text in batch["prompt"]]})
    assert [record.prompt for record in preflab.open_dataset(transformed)] == ["Hello!"]


def test_trl_option_name_gets_its_counterpart():
    with pytest.raises(PreflabError, match="Did you mean 'lr'"):
        preflab.train_dpo(SUPPORT_PATH, "model", "out", learning_rate=1e-5)


@pytest.mark.parametrize("arguments", [({"stages": {}},), ("demo", None, ["seed=1"])])
def test_study_argument_of_the_wrong_type_is_refused(arguments):
    with pytest.raises(PreflabError, match="must be a"):
        preflab.run_study(*arguments, dry_run=True)


def test_record_can_hold_numpy_scalars():
    judgment = preflab.Judgment(np.argmax([1, 0]), 1, np.float32(0.5))
    record = preflab.Record(prompt="a", responses=[preflab.Response("x"), preflab.Response("y")], judgments=[judgment])
    assert next(iter(preflab.open_dataset([record]))).judgments == [preflab.Judgment(0, 1, 0.5)]


def score_after_modifying(text, record):
    record.prompt = "modified"
    record.responses.reverse()
    return len(text)


class ModifyingReward(preflab.Reward):
    def score_records(self, records):
        return [score_after_modifying(response.text, record) for record in records for response in record.responses[:]]


@pytest.mark.parametrize("reward", [score_after_modifying, ModifyingReward()])
def test_reward_cannot_modify_the_output(reward):
    responses = [preflab.Response(text) for text in ("a", "bb", "ccc")]
    (record,) = preflab.simulate_panel([preflab.Record(prompt="q", responses=responses)], truth=reward).dataset
    assert (record.prompt, record.responses) == ("q", responses)
