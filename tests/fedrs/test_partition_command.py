import csv
import io
import json
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner
from PIL import Image

import fedrs
from fedrs.cli import main
from fedrs_common.dataset import parquet, sources
from fedrs_common.dataset.resolve import assemble
from fedrs_common.imagery import partition
from tests.support.processes import PLAIN, small_config

# Each source's folder, and its class folders as its authors spell them. Those after the bar are no part of FedRS.
SOURCES = {
    "NaSC-TG2": "beach,desert,forest,mountain,rectangularfarmland,residential,river|cloud,snowberg",
    "WHU-RS19": "Airport,Beach,Bridge,Desert,Farmland,Forest,Industrial,Meadow,Mountain,Parking,Port,Residential,River,"
    "Viaduct|footballField,railwayStation",
    "EuroSAT/2750": "AnnualCrop,Forest,HerbaceousVegetation,Highway,Industrial,Pasture,PermanentCrop,Residential,River"
    "|SeaLake",
    "AID": "Airport,BareLand,Beach,Bridge,DenseResidential,Desert,Farmland,Forest,Meadow,MediumResidential,Mountain,"
    "Parking,Port,River,SparseResidential,StorageTanks,Viaduct|Industrial,Church",
    "NWPU-RESISC45": "airplane,airport,beach,bridge,dense_residential,desert,forest,freeway,harbor,industrial_area,"
    "meadow,medium_residential,mountain,overpass,parking_lot,rectangular_farmland,river,ship,sparse_residential,"
    "storage_tank|chaparral,runway",
    "UCMerced_LandUse/Images": "agricultural,airplane,beach,chaparral,denseresidential,forest,freeway,harbor,"
    "mediumresidential,overpass,parkinglot,river,runway,sparseresidential,storagetanks|golfcourse",
    "OPTIMAL-31/Images": "airplane,airport,beach,bridge,chaparral,dense_residential,desert,forest,freeway,harbor,"
    "industrial_area,meadow,medium_residential,mountain,overpass,parking_lot,rectangular_farmland,runway|island",
    "RSD46-WHU": "Airplane,Airport,Aritificial dense forest land,Bare land,Cross river bridge,Dock,Grassland,"
    "Lrregular farmland,Natural dense forest land,Overpass,Parking lot,Refinery,Regular farmland,Ship,"
    "Sparse residential area,Steal smelter|Oiltank,Water,Aritificial sparse forest land,Low scatterd building,"
    "Scattered blue root factory building,Scattered red root factory building",
}
STATIONS = {
    "NaSC-TG2": 34,
    "WHU-RS19": 1,
    "EuroSAT": 45,
    "AID": 5,
    "NWPU-RESISC45": 12,
    "UCM": 2,
    "OPTIMAL-31": 1,
    "RSD46-WHU": 35,
}
QUICK = {"training": {"rounds": 1, "epochs": 1}, "stations": {"per_round": 2}}


def png(seed):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def stand_ins(root, names):
    """Return the contents of the images that FedRS uses."""
    used = []
    for name in names:
        mapped, others = (part.split(",") for part in SOURCES[name].split("|"))
        for folder in mapped + others:
            (root / name / folder).mkdir(parents=True)
            for number in range(60 if name[0] in "NER" and folder in mapped else 5):
                content = png(list(f"{name}/{folder}/{number}".encode()))
                (root / name / folder / f"{number}.png").write_bytes(content)
                used += [content] * (folder in mapped)
    return used


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder):
    return [file.read_bytes() for file in folder.rglob("*.png")]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Three sources, which make 8 stations."""
    root = tmp_path_factory.mktemp("small")
    stand_ins(root / "sources", ["AID", "WHU-RS19", "UCMerced_LandUse/Images"])
    assert "Missing sources, with their stations: NaSC-TG2 (34), EuroSAT (45)" in command(
        "partition", root / "sources", "--out", root / "fedrs"
    )
    return root / "fedrs"


@pytest.mark.slow
def test_all_eight_sources_make_135_disjoint_stations_of_one_source_each(tmp_path):
    used, out = stand_ins(tmp_path / "sources", SOURCES), tmp_path / "fedrs"
    said = command("partition", tmp_path / "sources", "--out", out)
    assert "135 stations, 15 classes" in said
    assert "no folder for" not in said
    test = contents(out / "val_imbalanced")
    assert len(test) == len(used) // 5
    spread = {}
    for split in ("NIID-1", "NIID-2"):
        stations = [out / split / f"client_{number}" for number in range(135)]
        assert sorted(contents(out / split) + test) == sorted(used)
        origins = [{sources.of_image(file.name) for file in station.rglob("*.png")} for station in stations]
        assert Counter(source for (source,) in origins) == STATIONS
        assert {folder.name for station in stations for folder in station.iterdir()} == set(sources.CLASSES)
        spread[split] = np.ptp([len(contents(station)) for station in stations[:34]])
    assert spread["NIID-2"] <= 1 < spread["NIID-1"]

    def groups(name):
        return Counter((file.parent.name, sources.of_image(file.name)) for file in (out / name).rglob("*.png"))

    assert groups("val_balanced") == {key: min(10, count) for key, count in groups("val_imbalanced").items()}
    assert set(contents(out / "val_balanced")) < set(test)
    assert Image.open(out / "partition.png").width > 1000


def test_the_real_eurosat_and_ucm_make_47_stations(real_data, tmp_path):
    said = command(
        "partition", real_data("eurosat"), real_data("ucm"), "--out", tmp_path / "fedrs", "--limit-per-class", 100
    )
    assert "47 stations, 13 classes" in said
    assert len(list((tmp_path / "fedrs" / "val_imbalanced").rglob("UCM_*"))) == 300


def test_fedrs_5_keeps_five_classes_and_identical_images_stay_on_one_side(tmp_path):
    stand_ins(tmp_path, ["AID", "WHU-RS19"])
    for number in range(40):  # The same pixels in another source, class and file format.
        (tmp_path / "WHU-RS19" / "Forest" / f"twin-{number}.png").write_bytes(png(number))
        Image.open(io.BytesIO(png(number))).save(tmp_path / "AID" / "River" / f"twin-{number}.bmp")
    said = command("partition", tmp_path, "--scheme", "fedrs-5", "--out", out := tmp_path / "five")
    assert "6 stations, 5 classes" in said
    assert "40 images repeat another" in said
    train, test = (
        Counter(file.stem.rpartition("_")[2] for file in (out / side).rglob("*twin*"))
        for side in ("NIID-1", "val_imbalanced")
    )
    assert set(train.values()) == set(test.values()) == {2}
    assert len(train) + len(test) == 40


@pytest.mark.slow
def test_bad_input_is_named_and_nothing_is_overwritten(tmp_path, small):
    stand_ins(tmp_path, ["AID"])
    (tmp_path / "AID" / "Port").rename(tmp_path / "AID" / "Seaport")
    assert "not known to have: Seaport." in command("partition", tmp_path, "--out", tmp_path / "out", status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["AID"]
    assert "already exists" in command("partition", tmp_path, "--skip-unexpected", "--out", small, status=2)
    (tmp_path / "AID").rename(mine := tmp_path / "mine")
    assert "--source NAME=FOLDER" in command("partition", mine, "--out", tmp_path / "out", status=2)
    assert "no folder for Port" in command(
        "partition", f"--source=aid={mine}", "--skip-unexpected", "--out", tmp_path / "out"
    )


@pytest.mark.parametrize("scheme", ["iid", "dirichlet", "ds1"])
def test_a_single_folder_is_split_as_a_run_would_deal_it(scenes, tmp_path, scheme):
    command("partition", scenes, "--scheme", scheme, "--stations", 3, "--out", out := tmp_path / "out")
    for number, share in enumerate(partition.deal(small_config(scenes, f"stations.partition={scheme}"))):
        assert sorted(contents(out / "stations" / f"client_{number}")) == sorted(
            i.path.read_bytes() for i in share.train
        )
    assert [len(share.train) for share in partition.deal(assemble(file=out / "config.toml"))] == [
        sum(s["classes"].values()) for s in json.loads((out / "partition.json").read_text())["splits"]["stations"]
    ]


def test_real_stations_take_the_folders_and_the_run_scores_both_test_sets(small, federation):
    settings = ("stations.count=2", f"data.classes={sources.CLASSES}", f"data.test_path={small}")
    fed = federation(*PLAIN, *settings, data=None)
    for process in [fed.coordinator(), *(fed.station(n, "--data", small / "NIID-1" / f"client_{n}") for n in range(2))]:
        process.succeeds()
    summary, model = fed.summary(), fedrs.load_model(fed.run.path)
    assert fed.run.records()[-1]["test_sets"]["T_I"] == summary["accuracy"]
    for name, folder in (("T_I", "val_imbalanced"), ("T_B", "val_balanced")):
        files = list((small / folder).rglob("*.png"))
        right = {
            f: model.classes[i] == f.parent.name
            for f, i in zip(files, model.classify([model.read(f) for f in files])[0], strict=True)
        }
        found = summary["test_sets"][name]
        assert found["by_source"] == pytest.approx(
            {s: np.mean([ok for f, ok in right.items() if f.name.startswith(s)]) for s in ("AID", "UCM", "WHU-RS19")}
        )
        assert found["by_class"] == pytest.approx(
            {c: np.mean([ok for f, ok in right.items() if f.parent.name == c]) for c in sources.CLASSES}
        )
    assert "T_B by source" in fed.run.report.read_text()


def as_parquet(dataset, root):
    def labels(folder):
        return {
            "labels": {c.name: [{"filename": file.name} for file in c.iterdir()] for c in folder.iterdir()}
            | {"Empty": []}
        }

    (root / "map").mkdir(parents=True)
    for name, folder in (("train", "NIID-1"), ("test", "val_imbalanced")):
        rows = [
            {"image_data": f.read_bytes(), "class_id": 0, "filename": f.name} for f in (dataset / folder).rglob("*.png")
        ]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / f"{name}.parquet")
    maps = {f"NIID{n}": {"clients": {c.name: labels(c) for c in (dataset / f"NIID-{n}").iterdir()}} for n in (1, 2)}
    maps |= {name: labels(dataset / f"val_{name}") for name in ("balanced", "imbalanced")}
    for name, content in maps.items():
        for prefix in ("", "RS5-"):
            (root / "map" / f"map-{prefix}{name}.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize("variable", [None, "", "elsewhere"])
def test_parquet_is_unpacked_where_release_1_kept_it(small, tmp_path, monkeypatch, variable):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if variable is not None:
        monkeypatch.setenv("XDG_CACHE_HOME", variable and str(tmp_path / variable))
    folder = parquet.unpacked(as_parquet(small, tmp_path / "published"), "NIID-1", {})
    assert folder.parent == tmp_path / (variable or ".cache") / "fedrs"


@pytest.mark.slow
def test_the_published_layouts_load_directly_and_agree(small, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tables = as_parquet(small, tmp_path / "published")

    def outcome(path, split):
        summary = fedrs.simulate(
            {**QUICK, "data": {"path": path, "split": split, "image_size": 16}}, preset="fedrs-bench"
        ).summary
        return summary["weights_sha256"], summary["test_sets"], len(summary["partition"])

    first = outcome(small, "NIID-1")
    assert first == outcome(tables, "NIID-1") == outcome(tables, "RS5-NIID-1")
    assert first != outcome(small, "NIID-2") == outcome(tables, "NIID-2")
    assert first[2] == 8

    with pytest.raises(fedrs.InputError, match="no folder RS5-NIID-1"):
        outcome(small, "RS5-NIID-1")
    (tables / "map" / "map-balanced.json").write_text(json.dumps({"labels": {"../..": [{"filename": "../gone.png"}]}}))
    with pytest.raises(fedrs.InputError, match="lacks 1 images"):
        outcome(tables, "NIID-1")
    (tables / "train.parquet").write_bytes(b"cut short")
    with pytest.raises(fedrs.InputError, match="is not a table"):
        outcome(tables, "NIID-2")


@pytest.mark.slow
def test_the_silhouette_is_high_only_where_sources_differ(tmp_path):
    rng = np.random.default_rng(0)
    for source, folder, level in (
        ("AID", "Forest", 30),
        ("UCM", "forest", 200),
        ("AID", "River", 99),
        ("UCM", "river", 99),
    ):
        (tmp_path / source / folder).mkdir(parents=True)
        for number in range(40):
            Image.fromarray(rng.integers(level, level + 20, (16, 16, 3), np.uint8)).save(
                tmp_path / source / folder / f"{number}.png"
            )
    command("partition", tmp_path, "--out", out := tmp_path / "fedrs")
    command("feature-shift", out, "--set", "model.name=cnn", "--set", "model.pretrained=false")
    with (out / "feature-shift.csv").open() as file:
        found = {row["class"]: float(row["silhouette"]) for row in csv.DictReader(file)}
    assert found["Forest"] > 0.6 > 0.1 > found["River"]
    assert (out / "feature-shift.png").exists()
