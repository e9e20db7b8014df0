"""Operators whose page in Airflow has a button that opens the report which the task made."""

import logging
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import BaseOperatorLink
from airflow.sdk.execution_time.xcom import XCom

from clickgate.dags.workspace import AirflowWorkspace
from clickgate.workflows.judging import JudgedVersion

_log = logging.getLogger(__name__)


class ReportLink(BaseOperatorLink):
    name = "Gate report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        result = XCom.get_value(ti_key=ti_key, key="return_value")
        return str(result["report"]) if result else ""


class DriftLink(ReportLink):
    name = "Drift report"


class ChecksLink(ReportLink):
    name = "Data checks"


class VerdictOperator(PythonOperator):
    """A task with a "Gate report" button. Its callable returns a `verdict_result`."""

    operator_extra_links = (ReportLink(),)


class DriftOperator(PythonOperator):
    """A task with a "Drift report" button. Its callable returns the address under the key `report`."""

    operator_extra_links = (DriftLink(),)


class ChecksOperator(PythonOperator):
    """A task with a "Data checks" button. Its callable returns the address under the key `report`."""

    operator_extra_links = (ChecksLink(),)


def verdict_result(workspace: AirflowWorkspace, gated: JudgedVersion) -> dict[str, Any]:
    """A verdict as a task returns it: with the address of this very report, not of a later one.

    Its sentences are left out: they can name a slice's value, and no erasure reaches Airflow's database.
    """
    _log.info("%s", gated.summary)
    report = workspace.page(f"reports/versions/{gated.report.name}")
    return gated.model_dump(mode="json", exclude={"reason", "summary"}) | {"report": report}
