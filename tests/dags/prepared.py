"""A small workspace with real verdicts, made without the pipeline; and a browser to look at it."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import yaml
from playwright.sync_api import sync_playwright

from clickgate.config.loading import CONFIG_FILE, override
from clickgate.health import history
from clickgate.health.state import load_state
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.registry import versions
from clickgate.registry.registering import judge_again
from clickgate.storage import partitions
from clickgate.workflows import promoting
from clickgate.workflows.workspace import Workspace
from tests.health.world import HOUR, LAUNCH, World, add_version
from tests.registry.ledgers import promote

MARKUP = "<img src=x>"
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def judged_world(make_workspace, **settings):
    """v1 is the champion, and the log holds rows that no version has seen."""
    world = World(make_workspace, schedules={"ingest": None, "train": None, "monitor": None}, **settings)
    holdout = world._stored(world.simulator.impressions(LAUNCH - 2 * HOUR, 2 * HOUR, 6_000))
    partitions.append(world.workspace.storage, partitions.LOG, holdout.drop(TRUE_PROBABILITY))
    return world


def variant(world, folder, **settings):
    """A copy of a world under other settings, which is cheaper than fitting another champion."""
    other = world.copy(folder)
    changed = override(other.workspace.config, {"name": folder.name, **settings})
    (folder / CONFIG_FILE).write_text(yaml.safe_dump(changed.model_dump(mode="json", exclude_unset=True)))
    other.workspace = Workspace.open(folder)
    return other


def live_through_a_month(world):
    """720 windows, each a copy of a measured one with other figures. Returns them.

    The 601st is an outage of 20 hours. v2 is the champion from the 641st to the 680th, and then v1 again.
    """
    workspace, noise, made = world.workspace, np.random.default_rng(0).normal, []
    world.hour(rows=1_500)
    world.monitor()
    (measured,), second = history.recent(workspace.ledger), challenger(world)
    for place in range(720):
        start, drift = made[-1].end if made else measured.start, max(0, place - 610) / 500 * (place < 640)
        if place in (640, 680):
            workspace.storage.set_clock(start)
            promote(workspace, second) if place == 640 else promoting.rollback(workspace)
        first, *others = measured.champion.columns
        columns = [first.model_copy(update={"name": MARKUP, "distance": first.distance + drift}), *others]
        figures = {
            "auc": measured.champion.quality.auc + noise(0, 0.008) - drift,
            "calibration": noise(1, 0.05),
        }
        reading = {
            "version": second if 640 <= place < 680 else "v1",
            "columns": tuple(columns),
            "quality": measured.champion.quality.model_copy(update=figures),
        }
        window = {
            "start": start,
            "end": start + HOUR,
            "readings": (measured.champion.model_copy(update=reading),),
        }
        if place == 600:
            window |= {"end": start + 20 * HOUR, "readings": (), "tally": type(measured.tally)()}
        made.append(measured.model_copy(update=window))
    workspace.storage.set_clock(made[-1].end)
    state = load_state(workspace.ledger).but(last_window=made[-1])
    with workspace.ledger.transaction() as transaction:
        for window in made:
            history.keep(transaction, workspace.config.monitoring, window)
        state.put(transaction)
    return made


def challenger(world, *, noise=0.0):
    """A version with the gate's own verdict: `pass`, or with `noise`, `fail`."""
    name = add_version(world.workspace, world.history, noise=noise)
    judge(world, name)
    return name


def judge(world, name):
    return judge_again(
        world.workspace.storage,
        world.workspace.config,
        world.features,
        versions.get(world.workspace.ledger, name),
    )


def new_champion(world):
    return promote(world.workspace, challenger(world)).champion


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def sign_in(page, user, password):
    """On the login page of the simple auth manager or of FAB's."""
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(password)
    page.locator("[type=submit]").click()
    page.wait_for_url(lambda url: "login" not in url)
