"""Reads the form that started a run, and lets a task say why it failed or had nothing to do."""

from typing import Any, NoReturn

from airflow.sdk import Param, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, ParamValidationError

from clickgate.dags.wording import for_airflow


def submitted() -> dict[str, Any]:
    """Every field of the run's form: what was typed, or else the field's default.

    It reads the run's `conf`. Airflow's `params` ignore that under `dag_run_conf_overrides_params = False`.
    """
    context = get_current_context()
    fields, typed = context["dag"].params, context["dag_run"].conf or {}
    # A misspelt field would otherwise mean its default: the newest version, say, in place of the one named.
    if unknown := sorted(set(typed) - set(fields)):
        fail(f"The form has no field {', '.join(unknown)}. Its fields: {', '.join(fields) or 'none'}.")
    for name, value in typed.items():
        try:
            Param(value, schema=fields.get_param(name).schema).resolve()
        except ParamValidationError as error:
            fail(f"The form's field {name} is wrong: {str(error).splitlines()[0]}.")
    return {**fields.dump(), **typed}


def filled(field: str) -> str | None:
    """A text field of the run's form, without the spaces that pasting adds."""
    return (submitted()[field] or "").strip() or None


def starter() -> str:
    """The name under which the ledger records this run's action: the user who started it, or `airflow`."""
    return get_current_context()["dag_run"].triggering_user_name or "airflow"


def reason_field() -> Param:
    return Param(None, type=["null", "string"], title="Reason", description="For the ledger.")


def fail(message: str, kind: type[Exception] = AirflowFailException) -> NoReturn:
    """Fail the task. The pages show its `error`, so that nobody has to search the log."""
    get_current_context()["ti"].xcom_push("error", for_airflow(message))
    raise kind(for_airflow(message)) from None


def skip(message: str) -> NoReturn:
    """Skip the task. The page whose button started the run shows the message in place of "Done"."""
    get_current_context()["ti"].xcom_push("skipped", for_airflow(message))
    raise AirflowSkipException(for_airflow(message)) from None
