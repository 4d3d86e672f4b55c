"""Tables as competitions and labelling tools write them give the right labels, or a refusal that says why."""

import pytest

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import catalogue, label_table, tags
from fedrs_common.names import class_keys

CLASSES = ["forest", "water"] * 3
CLEAN = {f"chips/c{n}.png": name for n, name in enumerate(CLASSES)}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.fixture
def table(tmp_path):
    """Writes a row for each chip. In `row`, {n} is its number, {c} its class, and {0}, {1} ... a cell of `columns`."""
    touch(tmp_path, *CLEAN)

    def write(header, row, *columns, more=()):
        rows = [row.format(*(column[n % len(column)] for column in columns), n=n, c=c) for n, c in enumerate(CLASSES)]
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows, *more]))
        return tmp_path / "labels.csv"

    return write


def labels(path, *classes):
    return {item.name: item.class_name for item in catalogue.listing(path, class_keys(classes, {})).items}


@pytest.mark.parametrize(
    "form",
    [
        ("image_name,label", "chips/c{n},{c}"),
        ("id,image_path,labels", "{n},chips/c{n}.png,{c}"),
        (",Images,Classes", "{n},c{n}.png,{c}"),
        ("id;category", "c{n};{c}"),
        ("id,photo,cover", "{n},chips/c{n}.png,{c}"),
        ("Survey of 2024\nBild;Klasse", "c{n};{c}"),
        ("", "c{n},{c}"),
        ("", "{c};c{n}"),
        ("Labels by Ana, Ben, and Carl\nfilename,forest,water", "c{n},{0}", ["1,0", "0,1"]),
        ("Autor;Ana\nBild;forest;water", "c{n};{0}", ["1;0", "0;1"]),
        ("Erhebung;2024;Nord\nBild;forest;water", "c{n}.png;{0}", ["1;0", "0;1"]),
        ("name,mask_path,image,tags", "n{n},masks/c{n}.png,C{n}.PNG,['{c}']"),
        ("path,lat,lon,land cover", "chips/c{n}.png,4{n}.5,7.25,{c}"),
        ("path,label", "chips\\c{n}.png,{c}"),
        ("path,label", "D:\\survey\\chips\\c{n}.png,{c}"),
        ("path,label", "D:\\survey\\renamed\\c{n}.png,{c}"),
        ("path,label", "\\\\nas\\share\\Chips\\c{n},{c}"),
        ("path,label", "/home/ana/survey/chips/c{n}.png,{c}"),
        ("path,label", "file:///C:/My%20Survey/chips/%63{n}.png,{c}"),
        ("path,label", "../input/survey/chips/c{n}.png,{c}"),
        ("path,label", "{0}/chips/c{n}.png,{c}", ["C:/a", "/mnt/b", "/home/c"]),
        ("filename,forest,water", "chips/c{n}.png,{0}", ["1,0", "0,1"]),
        ("filename,forest,water", "chips/c{n}.png,{0}", ["1,", ",1"]),
        ("filename,forest,water", "chips/c{n}.png,{0}", ["x", ",x"]),
        ("id,file,lat,forest,water,snow,notes", "{n},c{n},4{n}.5,{0},False,", ["TRUE,false", "False,True"]),
        ("IMAGE\\LABEL\tforest\twater", "c{n}\t{0}", ["1.0\t0.0", "0.0\t1.0"]),
        ("id,forest,water", "c{n},{0}", ["1.00e+00,0.00e+00", "0.00e+00,1.00e+00"]),
        ("photo,cover,Remarks", "c{n},{c},checked"),
        ("path,label_forest,label_water", "c{n},{0}", ["1,0", "0,1"]),
    ],
    ids=lambda form: " ".join(form[:2]),
)
def test_an_ordinary_table_gives_each_image_its_class(table, form):
    assert labels(table(*form)) == CLEAN
    assert not catalogue.listing(table(*form)).skipped


@pytest.mark.parametrize(
    ("heading", "train", "other", "side"),
    [
        ("subset", "train", "test", "test"),
        ("Set", "Training", "hold-out", "test"),
        ("partition", "train", "dev", "val"),
        ("usage", "TRAIN", "valid", "val"),
        ("is_valid", "False", "True", "val"),
        ("is_test", "", "1", "test"),
        ("isTrain", "yes", "no", "test"),
        ("train,test", "1,0", "0,1", "test"),
    ],
)
@pytest.mark.parametrize(("names", "cells"), [("label", CLASSES), ("forest,water", ["1,0", "0,1"])])
def test_a_split_is_kept_under_any_heading(table, heading, train, other, side, names, cells):
    path = table(f"path,{names},{heading}", "chips/c{n}.png,{0},{1}", cells, [train] * 4 + [other] * 2)
    assert labels(path) == CLEAN
    assert [item.side for item in catalogue.scan(path)] == ["train"] * 4 + [side] * 2


def test_a_class_that_is_named_like_a_heading_begins_no_table(table):
    assert list(labels(table("", "c{n},{0}", ["slate", "tile"])).values()) == ["slate", "tile"] * 3


def test_a_column_that_is_only_named_like_a_split_is_reported(table):
    listing = catalogue.listing(table("path,label,set", "c{n},{c},{0}", ["north", "south"]))
    assert [item.side for item in listing.items] == [None] * 6
    assert "'set' has no train, test or val" in listing.skipped[0][1]


def test_a_test_side_without_labels_is_named_and_leaves_no_split(table):
    listing = catalogue.listing(table("path,label,split", "c{n},{0}", ["a,train", "b,train", ",test"]))
    assert [item.side for item in listing.items] == [None] * 4
    assert [path.name for path, _ in listing.skipped] == ["c2.png", "c5.png"]


@pytest.mark.parametrize("word", ["unlabelled", "Unlabeled", "no_label", "N/A", "nan"])
def test_a_label_that_says_there_is_none_is_skipped_unless_it_is_a_class(table, word):
    path = table("path,label", "c{n},{0}", ["forest", "water", word])
    assert [file.name for file, _ in catalogue.listing(path).skipped] == ["c2.png", "c5.png"]
    assert set(labels(path).values()) == {"forest", "water"}
    assert labels(path, "forest", "water", word)["chips/c2.png"] == word


@pytest.mark.parametrize(
    "form",
    [
        ("image_name,tags", "chips/c{n}.png,{c} {0}", ["clear", "haze road", ""]),
        *(("path,label", 'c{n},"{c}{0}"', [f"{mark}clear", f"{mark}haze{mark}road", ""]) for mark in (",", ";", "|")),
        *(
            (
                "path,label",
                'c{n},"{0}"',
                [
                    f"forest{mark}water",
                    f"water{mark}haze",
                    "water",
                    f"forest{mark}road",
                    f"water{mark}forest",
                    "forest",
                ],
            )
            for mark in (" ", ", ", "/", "+", " & ")
        ),
        ("path,labels", "c{n},\"['{c}'{0}]\"", [", 'clear'", ", 'haze', 'road'", ""]),
        ("path,labels", 'c{n},"[{c}{0}]"', [", clear", ", haze, road", ""]),
        ("path,tag1,tag2,tag3", "c{n},{c},{0}", ["clear", "haze,road", ""]),
        ("path,label,,", "c{n},{0}", ["forest,water,", "water,forest,", "water,,"]),
        ("path,forest,water,road", "c{n},{0}", ["1,1,0", "1,1,1", "0,0,1"]),
        ("id,target", "c{n},{0}", ["16 0", "7 1 2", "5"]),
    ],
    ids=lambda form: f"{form[0]} {form[2][0]}",
)
def test_several_tags_are_recognised_and_refused(table, form):
    assert len(label_table.read(table(*form), "utf-8").entries[0].tags) == 2
    with pytest.raises(InputError, match="is multi-label: 4 of its 6 rows have several tags"):
        catalogue.listing(table(*form))


@pytest.mark.parametrize(
    "names",
    [
        ["dense residential", "medium residential", "sparse residential", "residential", "golf course"],
        ["Industrial, commercial", "Industrial", "Beaches, dunes, sands"],
        ["Developed, Open Space", "Developed, Low Intensity", "Shrub/Scrub", "Mixed Forest", "Open Water"],
        ["forest", "dense forest", "urban", "dense urban"],
        ["railway", "railway station", "sea ice", "storage tank", "forest road", "forest"],
        ["winter wheat", "spring wheat", "winter barley", "spring barley"],
        ["forest-steppe", "forest", "steppe"],
        ["1-1", "1-2", "2-1", "11", "1", "2", "C+", "C-"],
        ["[0, 5]", "(5, 10]"],
    ],
)
def test_a_name_of_several_words_is_one_class(names):
    assert tags.in_cells(names, ()) == {name: (name,) for name in names}


def test_the_federation_settles_that_a_name_is_one_class(table):
    names = ["forest", "road", "forest road"]
    path = table("path,label", "c{n},{0}", names)
    with pytest.raises(InputError, match=r"If 'forest road' is one class, list all in data\.classes"):
        labels(path)
    catalogue.check(path)
    assert list(labels(path, *names).values()) == names * 2


@pytest.mark.parametrize(
    ("form", "row", "message"),
    [
        (("path,label", "c{n},{c}"), "chips/c0.png,road", "line 8: .* multi-label"),
        (("path,label,subset", "c{n},{c},train"), "c0,forest,tset", "line 8: the split is 'tset'"),
        (("path,label,subset", "c{n},{c},train"), "c0,forest,test", "line 8: c0 is on the test side here"),
        (("path,label,is_test", "c{n},{c},0"), "c0,forest,maybe", "line 8: 'is_test' is 'maybe'"),
        (("path,label,set,is_test", "c{n},{c},train,0"), "c0,forest,train,1", "line 8: its columns disagree"),
        (("path,forest,water", "c{n},{0}", ["1,0", "0,1"]), "c0,1,0.7", "line 8: 'water' is '0.7'"),
        (("path,forest,water", "c{n},{0}", ["1,0", "0,1"]), "c0,0,0", "line 8: the row of c0 has no label"),
        (("path,forest,water", "c{n},{0}", ["1,", "0,"]), "", "line 3: the row of c1 has no label"),
        (("path,region,crop", "c{n},north,{c}"), "", "any of the columns 'region', 'crop'"),
        (("path,split", "chips/c{n}.png,{0}", ["train", "test"]), "", "no column of labels"),
        (("image,mask", "chips/c{n}.png,masks/c{n}.png"), "", "segmentation set, with 6 pairs"),
        (("image,label", "chips/c{n}.png,masks/c{n}.png"), "", "segmentation set, with 6 pairs"),
        (("path,label", "D:/a/chips/c{n}.png,{c}"), "D:/b/chips/c0.png,forest", "line 8: .* would both be chips/c0"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(table, form, row, message):
    with pytest.raises(InputError, match=message):
        catalogue.listing(table(*form, more=[row]))


@pytest.mark.parametrize(
    ("row", "twin"),
    [("c{n}.png", "other/c3.png"), ("chips/c{n}", "chips/c3.jpg"), ("D:/x/chips/c{n}.png", "old/chips/c3.png")],
)
def test_a_name_that_fits_two_files_is_never_guessed(table, tmp_path, row, twin):
    touch(tmp_path, twin)
    with pytest.raises(InputError, match=r"line 5: .*c3.* may be .* or "):
        catalogue.listing(table("path,label", row + ",{c}"))


@pytest.mark.parametrize("prefix", ["", "D:/survey/", "/mnt/"])
@pytest.mark.parametrize("missing", ["chips/c9.png", "lost/c9.png"])
def test_a_missing_file_is_not_taken_for_its_namesake(table, tmp_path, prefix, missing):
    touch(tmp_path, "other/c9.png", "other/c0.png")
    listing = catalogue.listing(table("path,label", prefix + "chips/c{n}.png,{c}", more=[f"{prefix}{missing},water"]))
    assert {item.name: item.class_name for item in listing.items} == CLEAN
    assert [reason for _, reason in listing.skipped] == ["line 8 of labels.csv names it, and it does not exist"]


def test_the_other_side_of_a_split_is_not_taken_for_a_renamed_folder(tmp_path):
    touch(tmp_path, "train/1.png")
    (tmp_path / "test.csv").write_text("path,label\nD:/survey/test/1.png,forest")
    with pytest.raises(InputError, match="does not exist"):
        catalogue.listing(tmp_path / "test.csv")
