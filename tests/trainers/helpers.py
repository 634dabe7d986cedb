import json
import math
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from accelerate import Accelerator
from safetensors.torch import load_file

import preflab
from preflab import Judgment, Record, Response, from_ranks
from preflab.models.device import DeviceConfig
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import load_renderer
from preflab.trainers.example_builder import ExampleBuilder
from preflab.trainers.optimizer import TrainingOptimizer
from preflab.trainers.strategies import DDPStrategy

LN2 = pytest.approx(math.log(2), abs=1e-5)
RESPONSE_TEXTS = [" is blue", " is green and the grass is blue", " no", " is good and bad"]
_TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def create_pair(prompt="The sky", text_a=" good", text_b=" bad", *probabilities, **fields):
    """A record with one vote for each of `probabilities`, or else one vote for `text_a`."""
    judgments = [Judgment(0, 1, p) for p in probabilities or [1.0]]
    return Record(prompt=prompt, responses=[Response(text_a), Response(text_b)], judgments=judgments, **fields)


def create_pairs(count):
    """Pairs with hard labels and varying lengths."""
    return [
        create_pair(_create_prompt(index), RESPONSE_TEXTS[index % 4], RESPONSE_TEXTS[(index + 1) % 4])
        for index in range(count)
    ]


def create_rankings(count):
    """Rankings of two to four responses."""
    records = []
    for index in range(count):
        responses = [Response(text) for text in RESPONSE_TEXTS[: 2 + index % 3]]
        judgments = from_ranks({rank: rank for rank in range(len(responses))})
        records.append(Record(prompt=_create_prompt(index), responses=responses, judgments=judgments))
    return records


def create_prompts(count):
    return [Record(prompt=_create_prompt(index)) for index in range(count)]


def _create_prompt(index):
    return f"{index} The sky" + " and" * index


def run_trainer(method, *arguments, **options):
    return getattr(preflab, f"train_{method}")(*arguments, **options)


def run_one_step(trainer_class, settings, records, model, before_step=None):
    """One step's metrics, and the model with that step's gradient. `before_step(model)` follows the reference pass."""
    source = ModelSource.resolve(model)
    device_config = DeviceConfig.detect("float32")
    builder = ExampleBuilder(load_renderer(source), settings.max_length)
    trainer = trainer_class(settings.model_copy(update={"lr": 0}), builder)
    trainer.load_models(source, device_config)
    examples = [trainer.build_example(record) for record in records]
    trainer.precompute_reference([examples], source)
    if before_step:
        before_step(trainer.scorer.model)

    strategy = DDPStrategy(Accelerator(cpu=device_config.device.type == "cpu"))
    ((objective,),) = trainer.create_step(examples, history=[]).updates
    metrics = TrainingOptimizer(trainer, strategy, step_count=1).accumulate_gradients(objective)
    return metrics, trainer.scorer.model.cpu()


@contextmanager
def record_objectives(before_call=None):
    """Yield a list that receives each objective that is trained on. `before_call` receives the count so far."""
    objectives = []
    accumulate_gradients = TrainingOptimizer.accumulate_gradients

    def record_and_accumulate(optimizer, objective):
        objectives.append(objective)
        if before_call:
            before_call(len(objectives))
        return accumulate_gradients(optimizer, objective)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingOptimizer, "accumulate_gradients", record_and_accumulate)
        yield objectives


def inject_failure(exception_class, call_number):
    """As `record_objectives`, but one call of `accumulate_gradients`, numbered from 1, raises."""

    def raise_once(call_count):
        if call_count == call_number:
            raise exception_class

    return record_objectives(raise_once)


@torch.no_grad()
def perturb_weights(model):
    """Add seeded noise, so that the model differs from its reference in the same way every time."""
    for index, parameter in enumerate(model.parameters()):
        noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(index))
        parameter += 0.02 * noise.to(parameter.device)


def load_weights(directory):
    """All saved weights as one vector."""
    tensors = load_file(next(directory.glob("*.safetensors")))
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def compute_rewards(data, model, **options):
    """The reward of each response of each record."""
    dataset = preflab.score_responses(data, model, **options).dataset
    return [response.reward for record in dataset for response in record.responses]


def get_metric(history, name):
    return [row[name] for row in history]


def run_in_processes(process_count, *arguments, **options):
    """Run the command line in new processes, and return its JSON result."""
    launcher = [*_TORCHRUN, f"--nproc-per-node={process_count}"] if process_count > 1 else []
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, *launcher, "-m", "preflab", *map(str, arguments), *flags, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout[process.stdout.index("{") :])
