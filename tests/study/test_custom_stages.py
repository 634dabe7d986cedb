"""Stages that are defined outside the package."""

import textwrap

import pytest

import preflab
from preflab import PreflabError
from tests.files import SUPPORT_PATH

PLUGIN = """
from itertools import islice

import preflab


@preflab.register_stage
class Head(preflab.RecordStage):
    name = "head"
    version = {version}

    count: int = 5

    def transform_records(self, records):
        return islice(records, self.count)
"""


@pytest.fixture
def run_head_stage(tmp_path):
    def run_head_stage(version=1, overrides=None):
        (tmp_path / "plugin.py").write_text(PLUGIN.format(version=version))
        (tmp_path / "study.yaml").write_text(f"plugins: plugin.py\ndata: {SUPPORT_PATH}\nstages:\n  head:\n  audit:\n")
        return preflab.run_study(tmp_path / "study.yaml", tmp_path / "out", overrides).stages

    return run_head_stage


def test_later_stages_read_a_custom_stages_records(run_head_stage):
    stages = run_head_stage(overrides={"head.count": 7})
    assert stages["head"].result["record_count"] == stages["audit"].result["conversations"] == 7


def test_custom_stages_options_are_validated(run_head_stage):
    with pytest.raises(PreflabError, match="Did you mean 'count'"):
        run_head_stage(overrides={"head.cuont": 7})


@pytest.mark.parametrize(
    ("first_version", "second_version", "is_reused"), [(1, 1, True), (1, 2, False), (None, None, False)]
)
def test_custom_stage_is_reused_only_at_the_same_version(run_head_stage, first_version, second_version, is_reused):
    run_head_stage(first_version)
    assert run_head_stage(second_version)["head"].reused == is_reused


def test_plugin_option_registers_a_stage(tmp_path, run_cli):
    (tmp_path / "plugin.py").write_text(PLUGIN.format(version=1).replace('"head"', '"first"'))
    (tmp_path / "study.yaml").write_text(f"data: {SUPPORT_PATH}\nstages:\n  first:\n")
    output = run_cli("run", tmp_path / "study.yaml", "--plugin", tmp_path / "plugin.py", "-o", tmp_path / "out").out
    assert "first: Wrote 5 records." in output


def test_built_in_stage_cannot_be_replaced():
    class Curate(preflab.RecordStage):
        name = "curate"

    with pytest.raises(PreflabError, match="'curate' is built in"):
        preflab.register_stage(Curate)


def test_plugin_that_raises_is_named(tmp_path, run_cli):
    (tmp_path / "plugin.py").write_text("1 / 0")
    assert (
        "plugin.py raised ZeroDivisionError" in run_cli("configs", "--plugin", tmp_path / "plugin.py", exit_code=2).err
    )


def run_stage_class(directory, class_body, options="{}"):
    """Run a study whose only stage is `class Custom` with `class_body`, and return that stage's result."""
    header = "import pathlib, preflab\n@preflab.register_stage\nclass Custom(preflab.RecordStage):\n"
    (directory / "plugin.py").write_text(header + textwrap.indent(textwrap.dedent(class_body), "    "))
    (directory / "study.yaml").write_text(f"plugins: plugin.py\ndata: {SUPPORT_PATH}\nstages:\n  Custom: {options}\n")
    return preflab.run_study(directory / "study.yaml", directory / "out").stages["Custom"].result


def test_stage_can_iterate_over_its_records_twice(tmp_path):
    class_body = """
        def transform_records(self, records):
            record_count = sum(1 for _ in records)
            yield from records[: record_count // 2]
    """
    assert run_stage_class(tmp_path, class_body)["record_count"] == 40


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("records[0].metadata = {'a': 1}", "invalid record.*metadata"),
        ("del records[0].responses[1:]", "invalid record"),
        ("records.clear()", "gave no records"),
    ],
)
def test_invalid_stage_output_is_refused(tmp_path, statement, message):
    with pytest.raises(PreflabError, match=f"'Custom' .*{message}"):
        run_stage_class(tmp_path, f"def transform_records(self, records):\n    {statement}\n    return records")


def test_path_option_is_resolved_against_the_config(tmp_path):
    (tmp_path / "count.txt").write_text("3")
    class_body = """
        count_path: pathlib.Path
        def transform_records(self, records):
            return records[: int(self.count_path.read_text())]
    """
    assert run_stage_class(tmp_path, class_body, "{count_path: count.txt}")["record_count"] == 3


def test_plugin_does_not_affect_a_later_study(run_head_stage, tmp_path):
    run_head_stage()
    with pytest.raises(PreflabError, match="no kind of stage 'head'"):
        preflab.run_study(*write_study_without_plugins(tmp_path))


def write_study_without_plugins(directory):
    (directory / "later.yaml").write_text(f"data: {SUPPORT_PATH}\nstages:\n  head:\n")
    return directory / "later.yaml", directory / "out"


def test_summary_covers_a_stage_that_is_no_longer_registered(run_head_stage, tmp_path, run_cli):
    run_head_stage()
    assert "head (reused): Wrote 5 records." in run_cli("run", tmp_path / "study.yaml", "-o", tmp_path / "out").out


@pytest.mark.parametrize(
    ("annotation", "value"),
    [("tuple[pathlib.Path, ...]", "[count.txt]"), ("dict[int, pathlib.Path]", "{0: count.txt}")],
)
def test_editing_a_file_in_a_container_option_reruns_the_stage(tmp_path, annotation, value):
    class_body = f"""
        version = 1
        paths: {annotation}
        def transform_records(self, records):
            return records[: int(self.paths[0].read_text())]
    """
    for count in (2, 5):
        (tmp_path / "count.txt").write_text(str(count))
        assert run_stage_class(tmp_path, class_body, f"{{paths: {value}}}")["record_count"] == count


@pytest.mark.parametrize("create_value", [int, lambda count: {"count": count}])
def test_private_attribute_is_part_of_the_identity(create_value):
    def get_identity(count):
        class Custom(preflab.RecordStage):
            version = 1
            _value = create_value(count)

        return Custom.get_class_identity()

    assert get_identity(2) == get_identity(2) != get_identity(5)
