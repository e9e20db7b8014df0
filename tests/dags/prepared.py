"""A small workspace with real verdicts, made without the pipeline; and a browser to look at it."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from clickgate.ingest.sources.simulator import TRUE_PROBABILITY
from clickgate.registry import versions
from clickgate.registry.judging.registering import judge_again
from clickgate.storage import partitions
from tests.health.world import HOUR, LAUNCH, World, add_version
from tests.registry.ledgers import promote

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def judged_world(make_workspace, **settings):
    """v1 is the champion, and the log holds rows that no version has seen."""
    world = World(make_workspace, schedules={"ingest": None, "train": None, "monitor": None}, **settings)
    holdout = world._stored(world.simulator.impressions(LAUNCH - 2 * HOUR, 2 * HOUR, 6_000))
    partitions.append(world.workspace.storage, partitions.LOG, holdout.drop(TRUE_PROBABILITY))
    return world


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
