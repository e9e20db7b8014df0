"""Tasks that end in a verdict carry a button to its report."""

import logging
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import BaseOperatorLink
from airflow.sdk.execution_time.xcom import XCom

from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows.judging import Gated

_log = logging.getLogger(__name__)


class ReportLink(BaseOperatorLink):
    name = "Gate report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        result = XCom.get_value(ti_key=ti_key, key="return_value")
        return str(result["report"]) if result else ""


class VerdictOperator(PythonOperator):
    """Its callable returns what `linked` does."""

    operator_extra_links = (ReportLink(),)


def linked(workspace: AirflowWorkspace, gated: Gated) -> dict[str, Any]:
    """A verdict as a task returns it: with the report's address in Airflow in place of its path."""
    _log.info("%s", gated.summary)
    return gated.model_dump(mode="json") | {"report": workspace.page(f"versions/{gated.version}")}
