import pytest

from clickgate.config.loading import PRESETS, parse_config, preset_text
from clickgate.errors import InputError
from clickgate.workflows.workspace import Workspace

COLUMNS = "columns: {label: click, categorical: [ad], numeric: [price]}\n"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_survives_the_trip_to_a_component(preset):
    config = parse_config(preset_text(preset))
    assert type(config).model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COLUMNS + "gate: {margn: 0.001}", "gate.margn: no such setting; did you mean 'margin'"),
        (COLUMNS + "gate: {margin: 0.01}", "gate.margin: .* 0.005"),
        (COLUMNS + "gate: {slices: [site]}", "gate.slices: 'site' is not a field; choose from price, ad"),
        (COLUMNS + "entities: {ad: {key: ad, counts: {windw: 1d}}}", "did you mean 'window'"),
        (COLUMNS + "entities: {ad: {key: price}}", "list 'price' under columns.categorical"),
        (COLUMNS + "clicks: {wait: 30}", "clicks.wait: write a whole number and a unit"),
        (COLUMNS + "format: 2", "upgrade clickgate"),
        (COLUMNS + "seed: 1\nseed: 2", "'seed' appears twice"),
        ("columns: {label: click, categorical: [ad, click]}", "the label 'click' cannot also be a field"),
        ("columns: {label: click, categorical: [ad], numeric: [ad]}", "'ad' is listed 2 times"),
        ("columns: {label: click, sparse: [features]}", "set `model: fm-ftrl`"),
        ("columns: {categorical: [ad]}", "columns.label: this setting is required"),
        ("columns: [", "not valid YAML"),
        ("", "must hold `key: value` settings"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(text, message):
    with pytest.raises(InputError, match=message):
        parse_config(text)


def test_a_store_s_address_reads_the_environment(tmp_path, monkeypatch):
    workspace = Workspace.create(tmp_path, COLUMNS + "stores: {files: '${CLICK_FILES}/kept'}")
    with pytest.raises(InputError, match="CLICK_FILES, which is not set"):
        workspace.files.write("a", b"1")
    monkeypatch.setenv("CLICK_FILES", str(tmp_path / "elsewhere"))
    workspace.files.write("a", b"1")
    assert (tmp_path / "elsewhere" / "kept" / "a").read_bytes() == b"1"
