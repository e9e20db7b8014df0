"""The Kubeflow pipeline: data set, train, prune, compile, gate, register.

kfp ships each component's source alone, so a component imports what it needs inside itself.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kfp import compiler, dsl, kubernetes
from kfp.dsl import Artifact, Dataset, Input, Metrics, Model, Output

from clickgate.config.operations import Kubeflow
from clickgate.runtime.threads import thread_limits
from clickgate.training.job import STEPS, Step


def build_dataset(job: str, dataset: Output[Dataset], metrics: Output[Metrics]) -> None:
    """Split the log in time and join features through Feast."""
    from clickgate.components import tasks

    tasks.build_dataset(job, dataset, metrics)


def train(job: str, dataset: Input[Dataset], dense: Output[Model], metrics: Output[Metrics]) -> None:
    """Train the dense model, stopping early on validation rows; or continue the champion on the new rows."""
    from clickgate.components import tasks

    tasks.train(job, dataset, dense, metrics)


def prune(
    job: str, dataset: Input[Dataset], dense: Input[Model], pruned: Output[Model], metrics: Output[Metrics]
) -> None:
    """Prune in stages and keep the last that holds against the dense parent."""
    from clickgate.components import tasks

    tasks.prune(job, dataset, dense, pruned, metrics)


def compile_model(
    job: str,
    dataset: Input[Dataset],
    dense: Input[Model],
    pruned: Input[Model],
    candidate: Output[Model],
    metrics: Output[Metrics],
) -> None:
    """Let the pruned model and its parent learn the validation rows, and compile them."""
    from clickgate.components import tasks

    tasks.compile_model(job, dataset, dense, pruned, candidate, metrics)


def gate(job: str, candidate: Input[Model], verdict: Output[Artifact], metrics: Output[Metrics]) -> None:
    """Judge the compiled challenger on the holdout."""
    from clickgate.components import tasks

    tasks.gate(job, candidate, verdict, metrics)


def register(job: str, candidate: Input[Model], verdict: Input[Artifact]) -> str:
    """Store the version with its verdict and report, and return its name."""
    from clickgate.components import tasks

    return tasks.register(job, candidate, verdict)


# Each step's component, and the name of its output.
_COMPONENTS: dict[Step, tuple[Callable[..., Any], str]] = {
    "build_dataset": (build_dataset, "dataset"),
    "train": (train, "dense"),
    "prune": (prune, "pruned"),
    "compile_model": (compile_model, "candidate"),
    "gate": (gate, "verdict"),
    "register": (register, "Output"),
}


def compile_pipeline(settings: Kubeflow, target: Path, default_job: str = "") -> None:
    """Write the whole pipeline as YAML."""

    @dsl.pipeline(name="clickgate-train", description="Train, prune, compile, gate and register a model.")
    def pipeline(job: str = default_job) -> str:
        return _connect(settings, job, STEPS, {}).output

    compiler.Compiler().compile(pipeline, str(target))


def compile_part(settings: Kubeflow, target: Path, steps: Sequence[Step], left: Mapping[Step, str]) -> None:
    """Write a pipeline of consecutive steps. `left` holds the address of each earlier step's artifact."""

    @dsl.pipeline(name="clickgate-train")
    def pipeline(job: str):  # type: ignore[no-untyped-def]  # noqa: ANN202 (kfp reads None as an output)
        imported = {_COMPONENTS[step][1]: dsl.importer(uri, Artifact).output for step, uri in left.items()}
        _connect(settings, job, steps, imported)

    compiler.Compiler().compile(pipeline, str(target))


def _connect(
    settings: Kubeflow, job: str, steps: Sequence[Step], artifacts: dict[str, Any]
) -> dsl.PipelineTask:
    """Give each step the earlier artifacts that it names as inputs. Returns the last task."""
    for step in steps:
        function, output = _COMPONENTS[step]
        # A preview would copy rows of the log into Kubeflow's own database.
        component = dsl.component(
            function, base_image=settings.image, install_kfp_package=False, artifact_previews=False
        )
        inputs = {
            name: artifacts[name] for name in inspect.signature(function).parameters if name in artifacts
        }
        gpus = settings.gpus if step in ("train", "prune") else 0
        task = _equip(component(job=job, **inputs), settings, gpus)
        artifacts[output] = task.outputs[output]
    return task


def _equip(task: dsl.PipelineTask, settings: Kubeflow, gpus: int) -> dsl.PipelineTask:
    """Give a task the resources, secrets and placement that the settings ask for."""
    # The steps read the ledger, which kfp's cache cannot see: a cached gate would miss a new champion.
    task.set_caching_options(False)
    if settings.cpu:
        task.set_cpu_request(settings.cpu).set_cpu_limit(settings.cpu)
    # A pod sees all its node's cores, and more threads than its limit only throttle each other.
    for variable, value in thread_limits(settings.cores).items():
        task.set_env_variable(variable, value)
    if settings.memory:
        task.set_memory_request(settings.memory).set_memory_limit(settings.memory)
    if gpus:
        task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(gpus)
    for secret, keys in settings.secrets.items():
        kubernetes.use_secret_as_env(task, secret, {key: key for key in keys})
    if settings.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(settings.pull_secrets))
    for label, value in settings.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in settings.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    _drop_newer_fields(task)
    return task


def _drop_newer_fields(task: dsl.PipelineTask) -> None:
    """Leave out two fields on which Kubeflow 2.3 fails. They only repeat a default and the secret's name."""
    pod = task.platform_config.get("kubernetes", {})
    for secret in (*pod.get("secretAsEnv", ()), *pod.get("imagePullSecret", ())):
        for field in ("optional", "secretNameParameter"):
            secret.pop(field, None)
