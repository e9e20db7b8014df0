"""Messages name flags and commands. In Airflow they name the form's field, the DAG or the page instead."""

import re

_IN_AIRFLOW = {
    r"add --override and --reason": 'switch on "Override the verdict" and fill in "Reason"',
    r"add --reason": 'fill in "Reason"',
    r"with --reason": 'in "Reason"',
    r"A canary's share of traffic": '"Canary\'s share"',
    r"^--since:": '"Rows since":',
    r", or name one with --version": "",
    r"Name the file to store: --entity and --clicks do not apply to the source folder": (
        'Fill in "Files", or set "The files hold" to impressions to pull from the source folder'
    ),
    r"`clickgate unfreeze`": '"Lift the pause" on Overview',
    r"`clickgate status`": "Overview",
    r"`clickgate quarantine( \w+)?`": "Data checks",
    r"`clickgate gate v\d+`": "a new run of promote_model",
    r"`clickgate ingest( FILE)?`": "ingest_logs",
    r"`clickgate (replay|remove) (\w+)[^`]*`": r"manage_batch to \1 batch \2",
    r"`clickgate remove` it": "remove it on Data checks",
    r"`clickgate train`": "train_model",
    r"`clickgate update`": "update_online",
    r"`clickgate train --model ([\w-]+)`": r'train_model with \1 as "Model"',
}


def for_airflow(message: str) -> str:
    for pattern, words in _IN_AIRFLOW.items():
        message = re.sub(pattern, words, message)
    return message


def as_markdown(text: str) -> str:
    """Text that Airflow's Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>#|~&!])", r"\\\1", " ".join(text.split()))
