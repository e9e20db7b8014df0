"""Where things run and are stored, and when."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from clickgate.config.values import Duration, Frozen

Port = Annotated[int, Field(ge=1, le=65_535)]
UserName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.@-]+$")]


class Stores(Frozen):
    """Each store is embedded in the workspace unless it is given here. `${NAME}` reads the environment."""

    files: str | None = None
    """An fsspec address for partitions and models, such as s3://bucket/prefix."""
    ledger: str | None = None
    """A SQLAlchemy address."""
    feast_registry: str | None = None
    """A SQLAlchemy address."""
    online: str | None = None
    """A redis:// address."""
    airflow: str | None = None
    """A SQLAlchemy address."""


class Compute(Frozen):
    ray: str | None = None
    """A running Ray cluster: ray://HOST:PORT or, on one of its nodes, HOST:PORT or `auto`.

    `${NAME}` reads the environment.
    """
    rank_cpus: Annotated[int, Field(ge=1)] | None = None
    """The CPUs that each rank of a training asks for. By default, its share of a node that is running."""
    rank_gpu: bool = False
    """Each rank asks for a GPU even if no running node has one, so that an autoscaler starts such nodes."""


class Promotion(Frozen):
    approval: Literal["manual", "automatic"] = "manual"


class Schedules(Frozen):
    """How often each DAG runs. `null` leaves it to people and to assets."""

    ingest: Duration | None = timedelta(minutes=15)
    train: Duration | None = timedelta(days=1)
    """New partitions start training at most this often."""
    monitor: Duration | None = timedelta(hours=1)
    update_online: bool = False
    """Advance the FTRL learner over each new partition even where it is not the production family."""


class Tracking(Frozen):
    mlflow: str | None = None
    """An MLflow server, which gets a copy of every training and trial. `${NAME}` reads the environment."""


class Airflow(Frozen):
    port: Port = 8080
    shared_folder: bool = False
    """Every worker of your own Airflow mounts this very folder, so stores may lie in it."""
    sources: tuple[Annotated[str, StringConstraints(min_length=1)], ...] = ()
    """Folders besides `source.folder` whose files a DAG's form may name. `${NAME}` reads the environment."""
    users: dict[UserName, Literal["viewer", "user", "op", "admin"]] = {}
    """Who may sign in to `up` besides `admin`, each with one of Airflow's roles."""


class Toleration(Frozen):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoExecute", "NoSchedule", "PreferNoSchedule"] | None = None


class Kubeflow(Frozen):
    host: str | None = None
    """A Kubeflow Pipelines API. Without one the pipeline runs on kfp's local runner."""
    namespace: str | None = None
    token: str | None = None
    """A bearer token, best given as `${NAME}`."""
    token_file: str | None = None
    """A file with that token. It is read again for each request, so the token may be replaced meanwhile."""
    ca_file: str | None = None
    """The certificate of the CA that signed `host`'s, if it is private. `${NAME}` reads the environment."""
    start_timeout: Duration = timedelta(minutes=30)
    """How long a component's pod may take to start."""
    deadline: Duration = timedelta(days=2)
    """How long a whole run may take."""
    pipeline_root: str | None = None
    """Where the cluster keeps artifacts, if not in its default place."""
    image: str = "clickgate-pipeline:latest"
    pull_secrets: tuple[str, ...] = ()
    service_account: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    cpu: Annotated[str, StringConstraints(pattern=r"^\d*\.?\d+m?$")] | None = None
    memory: str | None = None
    gpus: Annotated[int, Field(ge=0)] = 0
    """For the components that train and prune."""
    secrets: dict[str, tuple[str, ...]] = {}
    """Kubernetes secrets, each with the keys that become environment variables of the same name."""

    @property
    def cores(self) -> int | None:
        """`cpu` in whole cores."""
        if self.cpu is None:
            return None
        return max(int(float(self.cpu.removesuffix("m")) / (1_000 if self.cpu.endswith("m") else 1)), 1)
