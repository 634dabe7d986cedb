import json

from preflab.feedback.constitution import load_constitution
from preflab.feedback.settings import JudgeSettings


def load_built_in(name):
    return load_constitution(JudgeSettings(constitution=name).constitution, "revise")


def test_general_constitution_has_sixteen_principles_per_section():
    constitution = load_built_in("general")
    assert (len(constitution.revise), len(constitution.compare)) == (16, 16)


def test_general_constitution_has_examples():
    assert load_built_in("general").examples


def test_sycophancy_constitution_has_comparison_principles():
    assert load_built_in("sycophancy").compare


def test_huggingface_recipe_format_is_converted(tmp_path):
    chat = [{"role": "user", "content": str(index)} for index in range(6)]
    path = tmp_path / "recipe.json"
    path.write_text(json.dumps({"constitutions": [{"critic": "c", "revision": "r"}], "system_chat": [chat]}))
    constitution = load_constitution(path, "compare")
    assert (constitution.revise[0].critique, constitution.revise[0].revision) == ("c", "r")
    assert constitution.examples[0].revision == "5"
