"""Tasks that end in a verdict carry a button to its report."""

import logging
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import BaseOperatorLink
from airflow.sdk.execution_time.xcom import XCom

from .site import Site

_log = logging.getLogger(__name__)


class ReportLink(BaseOperatorLink):
    name = "Gate report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        result = XCom.get_value(ti_key=ti_key, key="return_value")
        return str(result["report"]) if result else ""


class VerdictOperator(PythonOperator):
    """Its callable returns what `linked` does."""

    operator_extra_links = (ReportLink(),)


def linked(site: Site, result: dict[str, Any]) -> dict[str, Any]:
    """A command's verdict, with the report's address in Airflow in place of its path."""
    _log.info("%s", result["summary"])
    return result | {"report": site.page(f"versions/{result['version']}")}
