import pytest

from clickgate.dags.wording import as_markdown, for_airflow
from clickgate.errors import ClickgateError
from clickgate.workflows import approving, batches, ingesting, monitoring, training
from tests.registry.ledgers import add_version

MISTAKES = {
    '"Override the verdict"': lambda w: approving.propose(w, "run", add_version(w, "fail")),
    '"Reason"': lambda w: approving.propose(w, "run", add_version(w, "fail"), override=True),
    '"Canary\'s share"': lambda w: approving.propose(w, "run", add_version(w), canary=5),
    '"Rows since"': lambda w: training.plan(w, since="yesterday"),
    '"Files"': lambda w: ingesting.ingest(w, clicks=True),
    'in "Reason"': lambda w: batches.remove(w, "a", reason=""),
    "Data checks": lambda w: ingesting.replay(w, "a"),
    "ingest_logs": training.plan,
    "Promote a version.": lambda w: monitoring.monitor_file(w, "a.csv"),
}


@pytest.mark.parametrize("named", MISTAKES)
def test_a_mistake_in_a_form_names_a_field_or_page_and_no_flag_or_command(make_workspace, named):
    with pytest.raises(ClickgateError) as raised:
        MISTAKES[named](make_workspace(entities={}))
    message = for_airflow(str(raised.value))
    assert named in message
    assert "--" not in message and "`clickgate" not in message


def test_a_person_s_reason_makes_no_link_or_heading_in_an_approval():
    assert as_markdown("see [this](x)\n# now") == r"see \[this\](x) \# now"


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("--since: it is no time.", '"Rows since": it is no time.'),
        ("Start one with `clickgate promote V --canary 0.1`.", "Start one with promote_model."),
        ("Run `clickgate remove 1a2b`.", "Run manage_batch to remove batch 1a2b."),
        ("Run `clickgate redefine --stored`.", "Run `clickgate redefine --stored` at a terminal."),
        ("The file a--reason.csv is empty.", "The file a--reason.csv is empty."),
    ],
)
def test_a_command_becomes_what_does_its_work_in_airflow_or_is_sent_to_a_terminal(message, reworded):
    assert for_airflow(message) == for_airflow(reworded) == reworded
