"""What the signed-in user may do with a workspace's DAGs, as Airflow's auth manager decides it."""

from dataclasses import dataclass
from typing import Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import HTTPException, Request


class ForbiddenError(Exception):
    """The user is signed in, and lacks the right that the message names."""


@dataclass
class Visitor:
    """The signed-in user who asks for a page."""

    request: Request
    user: GetUserDep

    @property
    def name(self) -> str:
        return self.user.get_name()

    def may_read(self, dag_id: str) -> bool:
        return self._passes(requires_access_dag("GET", param_dag_id=dag_id))

    def may_start(self, dag_id: str) -> bool:
        return self._passes(requires_access_dag("POST", DagAccessEntity.RUN, param_dag_id=dag_id))

    def _passes(self, check: Any) -> bool:
        try:
            check(self.request, self.user)
        except HTTPException:
            return False
        return True
