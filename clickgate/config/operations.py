"""The sections of the settings that say where things are stored, where they run, and when."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from clickgate.config.values import Duration, Frozen

Port = Annotated[int, Field(ge=1, le=65_535)]
UserName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.@-]+$")]


class Stores(Frozen):
    """Where the workspace's state is kept. A store that is not named here is embedded in the workspace's
    folder. `${NAME}` reads the environment.
    """

    files: str | None = None
    """An fsspec address, such as `s3://bucket/prefix`, for partitions, feature tables, versions and reports.
    By default they are in `store/`.
    """
    ledger: str | None = None
    """The SQLAlchemy address of the database that says which files count and what is served. Each workspace
    needs a database of its own. By default it is SQLite.
    """
    feast_registry: str | None = None
    """The SQLAlchemy address of Feast's definitions. Workspaces that share one need different names, or the
    same Redis. By default it is SQLite.
    """
    online: str | None = None
    """Feast's online store, as a `redis://` or `rediss://` address with redis-py's options, such as
    `?ssl_ca_certs=FILE`. For Redis Cluster, name one node and add `?cluster=true`. By default it is SQLite.
    """
    airflow: str | None = None
    """The SQLAlchemy address of the database of the Airflow that `up` starts. By default it is SQLite."""


class Compute(Frozen):
    """Shares the work among the nodes of a Ray cluster."""

    ray: str | None = None
    """The address of a running Ray cluster: `ray://HOST:PORT` or, on one of its nodes, `HOST:PORT` or `auto`.
    `${NAME}` reads the environment.
    """
    rank_cpus: Annotated[int, Field(ge=1)] | None = None
    """The CPUs that each rank of a training asks for. By default it takes its share of a running node."""
    rank_gpu: bool = False
    """Each rank asks for a GPU even if no running node has one, so that an autoscaler starts such nodes."""


class Promotion(Frozen):
    """How a version that has passed the gate becomes the champion in Airflow."""

    approval: Literal["manual", "automatic"] = "manual"
    """`manual` waits for a person's answer. `automatic` promotes a passing version without waiting."""


class Schedules(Frozen):
    """How often each DAG runs. `null` leaves it to people and to Airflow's assets."""

    ingest: Duration | None = timedelta(minutes=15)
    """How often `ingest_logs` pulls new files from `source.folder`."""
    train: Duration | None = timedelta(days=1)
    """New partitions start `train_model` at most this often. Training by hand counts toward it."""
    monitor: Duration | None = timedelta(hours=1)
    """How often `monitor_drift` judges the windows that have closed."""
    update_online: bool = False
    """Advances the FTRL learner over each new partition even where `model` is another family."""


class Tracking(Frozen):
    """Where a copy of each training's settings and results is sent."""

    mlflow: str | None = None
    """The address of an MLflow server. It needs `clickgate[mlflow]`. `${NAME}` reads the environment."""


class Airflow(Frozen):
    """The Airflow that `up` starts, and what the DAGs may do in any Airflow."""

    port: Port = 8080
    """The port on which `up` serves Airflow."""
    shared_folder: bool = False
    """Says that every worker of your own Airflow mounts this very folder, so the stores may lie in it."""
    sources: tuple[Annotated[str, StringConstraints(min_length=1)], ...] = ()
    """A DAG's form may name files in these folders as well as in `source.folder`. `${NAME}` reads the
    environment.
    """
    users: dict[UserName, Literal["viewer", "user", "op", "admin"]] = {}
    """Who may sign in to `up` besides `admin`, as a name and one of Airflow's roles."""


class Toleration(Frozen):
    """Each item of this list lets the components' pods run on nodes with a taint, as in Kubernetes."""

    key: str | None = None
    """The key of the taint."""
    operator: Literal["Equal", "Exists"] | None = None
    """`Equal` matches the taint's value, and `Exists` matches any value."""
    value: str | None = None
    """The value of the taint."""
    effect: Literal["NoExecute", "NoSchedule", "PreferNoSchedule"] | None = None
    """The effect of the taint. By default every effect is tolerated."""


class Kubeflow(Frozen):
    """Runs the training pipeline on a Kubeflow Pipelines cluster."""

    host: str | None = None
    """The address of the Kubeflow Pipelines API. Without one, the pipeline runs on kfp's local runner."""
    namespace: str | None = None
    """The namespace to run in, on a multi-user cluster."""
    token: str | None = None
    """The bearer token for the API. Give it as `${NAME}`, to keep it in the environment."""
    token_file: str | None = None
    """A file that holds the token, for one that expires. It is read again for each request."""
    ca_file: str | None = None
    """The certificate of the private CA that signed the API's. By default the machine's CAs, or those in
    `SSL_CERT_FILE`, are trusted. `${NAME}` reads the environment.
    """
    start_timeout: Duration = timedelta(minutes=30)
    """The run is ended if a pod takes longer to start, as when its image cannot be pulled."""
    deadline: Duration = timedelta(days=2)
    """The run is ended if it takes longer as a whole."""
    pipeline_root: str | None = None
    """Where the cluster keeps artifacts, if that is not its default place."""
    image: str = "clickgate-pipeline:latest"
    """The components' image: the Dockerfile's `pipeline` target, built from the same code as the client. A
    component with other code refuses to run.
    """
    pull_secrets: tuple[str, ...] = ()
    """The Kubernetes secrets with which the image is pulled."""
    service_account: str | None = None
    """The service account that the pods run as."""
    node_selector: dict[str, str] = {}
    """The pods run only on nodes with these labels."""
    tolerations: tuple[Toleration, ...] = ()
    cpu: Annotated[str, StringConstraints(pattern=r"^\d*\.?\d+m?$")] | None = None
    """Each component's request and limit of CPUs, such as `"8"`. Its threads follow it."""
    memory: str | None = None
    """Each component's request and limit of memory, such as `16Gi`."""
    gpus: Annotated[int, Field(ge=0)] = 0
    """The GPUs for each of the components that train and prune."""
    secrets: dict[str, tuple[str, ...]] = {}
    """Kubernetes secrets, each with the keys that become environment variables of the same name, as in
    `{stores: [DB_PASSWORD]}`.
    """

    @property
    def cores(self) -> int | None:
        """`cpu`, rounded down to whole cores."""
        if self.cpu is None:
            return None
        return max(int(float(self.cpu.removesuffix("m")) / (1_000 if self.cpu.endswith("m") else 1)), 1)
