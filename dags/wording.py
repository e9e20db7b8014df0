"""Rewords messages for a browser. A flag or command becomes the field, DAG or page that does its work."""

import re

_FIELDS = {
    "override": "Override the verdict",
    "rank-by": "Canary's blend",
    "reason": "Reason",
    "since": "Rows since",
    "version": "Version",
}
"""The form's field for each flag."""
_PLACES = {
    r"unfreeze": '"Lift the pause" on Overview',
    r"status": "Overview",
    r"quarantine( \w+)?|batches|remove": "Data checks",
    r"(replay|remove) (\w+).*": r"manage_batch to \1 batch \2",
    r"gate v\d+": "a new run of promote_model",
    r"promote .*": "promote_model",
    r"rollback.*": "rollback_model",
    r"ingest( FILE)?": "ingest_logs",
    r"train|clean|run FILE": "train_model",
    r"train --full": 'train_model with "Full retrain"',
    r"train --model ([\w-]+)": r'train_model with \1 as "Model"',
    r"update": "update_online",
    r"monitor": "monitor_drift",
}
"""What does each command's work in Airflow. A command that is not here can only be run at a terminal."""
_PHRASES = {
    "add --override and --reason": 'switch on "Override the verdict" and fill in "Reason"',
    "add --override": 'switch on "Override the verdict"',
    "add --reason": 'fill in "Reason"',
    "with --reason": 'in "Reason"',
    "Train --since": 'Train with "Rows since" set to',
    "`clickgate remove` it": "remove it on Data checks",
    "`clickgate remove` them": "remove them on Data checks",
    "Name the file to store: --entity, --clicks and --objective do not apply to the source folder": (
        'Fill in "Files", or set "The files hold" to impressions to pull from the source folder'
    ),
    "give --entity or --clicks": 'choose one in "The files hold"',
    "and without --clicks": 'and as "impressions"',
    "A canary's share of traffic": '"Canary\'s share"',
}
"""Where the words around a flag or command have to change with it."""


def for_airflow(message: str) -> str:
    for phrase, words in _PHRASES.items():
        message = message.replace(phrase, words)
    return re.sub(
        rf"`clickgate ([^`]+)`( at a terminal)?|(?<![\w-])--({'|'.join(_FIELDS)})\b", _reworded, message
    )


def as_markdown(text: str) -> str:
    """Escape text so that Airflow's Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>#|~&!])", r"\\\1", " ".join(text.split()))


def _reworded(found: re.Match[str]) -> str:
    command, _, flag = found.groups()
    if flag:
        return f'"{_FIELDS[flag]}"'
    for pattern, place in _PLACES.items():
        if known := re.fullmatch(pattern, command):
            return known.expand(place)
    return f"`clickgate {command}` at a terminal"
