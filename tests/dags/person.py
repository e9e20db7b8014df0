"""What someone does in a browser, in Airflow's own pages and in ours."""

from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from tests.dags.hosting import ended, patiently

A_RUN, A_PAGE = 420_000, 90_000


class Person:
    def __init__(self, page, url, api):
        self.page, self.url, self.api = page, url, api
        self.inside = page.frame_locator("iframe")

    def ours(self, page, workspace="ads"):
        self.page.goto(f"{self.url}/clickgate/{workspace}/{page}")
        return self.page

    def form(self, dag):
        self.page.goto(f"{self.url}/dags/{dag}")
        self.page.get_by_role("button", name="Trigger").first.click()
        return self.page.get_by_role("dialog")

    def submit(self, form, dag):
        self.page.keyboard.press("Tab")
        self.page.wait_for_timeout(1_500)  # the form copies its fields into the run's JSON a moment later
        form.get_by_role("button", name="Trigger").click()
        self.page.wait_for_url("**/runs/**")
        self.page.goto("about:blank")  # the run's page would keep polling
        return self.api.runs(dag)[-1]

    def press(self, title, within=None, *, reason=None):
        """One of our pages' buttons. Returns its form, still unsent if `reason` is None."""
        action = (within or self.page).locator("details.action").filter(has_text=title).first
        action.locator("summary").click()
        if reason is not None:
            if reason:
                action.get_by_label("Reason").fill(reason)
            action.get_by_role("button").click()
            expect(self.page.locator(".notice, output.fail")).to_be_visible(timeout=A_RUN)
            assert self.page.locator("output.fail").all_inner_texts() == []
        return action

    def alerts(self, workspace):
        """The open alerts on Overview."""
        return self.ours("overview", workspace).locator("#alerts li")

    def question(self, subject, workspace="ads"):
        """Follow a question's link from Overview, inside Airflow."""
        link = self.inside.get_by_role("link", name=subject)

        def follow_the_link():
            """Overview shows what waited when it was loaded, and Airflow may have been about to ask again."""
            patiently(self.api.awaiting_approval)
            self.page.goto(f"{self.url}/plugin/{workspace}_overview")
            with suppress(PlaywrightTimeout):
                link.click(timeout=45_000)
                return True

        patiently(follow_the_link)
        self.page.wait_for_url("**/required_actions")
        expect(self.page.get_by_text(subject).first).to_be_visible()

    def answer(self, button, dag, reason=None):
        if reason:
            self.page.locator("[name=element_reason]").fill(reason)
            self.page.wait_for_timeout(1_000)
        with self.page.expect_response(lambda reply: reply.request.method == "PATCH"):
            self.page.get_by_role("button", name=button, exact=True).click()
        self.page.goto("about:blank")
        return self.ended(dag)

    def ended(self, dag):
        """The DAG's newest run, once it has ended, with its tasks' states."""
        return ended(self.api, patiently(lambda: self.api.runs(dag))[-1])

    def follow_button(self, run, task, name):
        self.page.goto(f"{self.url}/dags/{run['dag_id']}/runs/{run['dag_run_id']}/tasks/{task}/details")
        self.page.goto(self.page.get_by_role("link", name=name, exact=True).get_attribute("href"))
