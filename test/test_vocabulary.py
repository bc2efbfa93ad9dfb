import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from geoze_ros import GeozeError
from geoze_ros.query.colours import Legend
from geoze_ros.query.lexicon import surface_of
from geoze_ros.query.vocabulary import Label, read_vocabulary

CLEAN = (Label("wall"), Label("traffic sign"), Label("café table"))


@pytest.fixture
def read(tmp_path):
    def from_file(text):
        (tmp_path / "labels.txt").write_bytes(text.encode())
        return read_vocabulary(str(tmp_path / "labels.txt"))

    return from_file


@pytest.mark.parametrize(
    "text",
    [
        "wall\ntraffic sign\ncafé table",
        "\ufeffWall \r\n\r\nTRAFFIC\u00a0SIGN\r\n\r\n  cafe\u0301 table\r\n\r\n",
        "wall\rtraffic_sign\rcafé table\r",
        "wall, traffic sign, café table,\n",
        "wall;traffic sign;café table",
        "```text\nwall\0\n\x1b[32mtraffic sign\x1b[0m\ncafé table\n```\n",
        "wall\ttraffic sign\tcafé table",
        '["wall", "traffic sign", "café table"]',
        '[\n  "wall",\n  "traffic sign",\n  "café table"\n]',
        '"label"\n"wall",,\n"traffic sign",,\n"café table",,\n,,\n',
        "id,name\n0,wall\n1,traffic sign\n2,café table\n",
        "My labels:\n1. wall\n2. traffic sign\n3. café table\n",
        "# Site 4\n\nlabels:\n  - wall  # and pillars\n  - traffic sign\n  - café table\n",
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n# nothing\n", "0 labels"),
        ("wall\nWall\n", "stands twice"),
        ("Site four\n\nwall\nfloor\n", "line 1: 'Site four' may be a title"),
        ("wall, floor\nchair, table\n", "line 1: .* has several values"),
        ("3 wall\n7 floor\n", "not consecutive"),
        ("wall\n: tree\n", "has no name"),
        ("x" * 201, "shorten it"),
        ("\n".join(f"thing{index}" for index in range(2001)), "1 to 2000"),
    ],
)
def test_unclear_files_name_the_cause(read, text, cause):
    with pytest.raises(GeozeError, match=cause):
        read(text)


def test_synonyms(read):
    expected = (Label("road"), Label("vegetation", ("tree", "bush")))
    assert read("road\nVegetation : tree,bush\n") == read_vocabulary("road; vegetation: tree, bush") == expected
    assert read_vocabulary([str(label) for label in expected]) == expected
    with pytest.raises(GeozeError, match="semicolons"):
        read_vocabulary("vegetation: tree, bush, road: asphalt")


def test_words_built_in_lists_and_missing_files():
    assert read_vocabulary("Wall,traffic sign, café table") == CLEAN
    assert Label("floor") in read_vocabulary("indoor") and Label("road") in read_vocabulary("Outdoor")
    assert [label.name for label in read_vocabulary("tv/monitor,{0},%s")] == ["tv/monitor", "{0}", "%s"]
    for name in ("labels.txt", "data/labels"):
        with pytest.raises(GeozeError, match="does not exist"):
            read_vocabulary(name)


def test_surfaces_by_word():
    words = ["floors", "parking lot", "floor lamp", "box on the floor", "ceiling", "ceiling fan", "coffee table"]
    assert list(map(surface_of, words)) == ["ground", "ground", None, None, "overhead", None, "raised"]


@pytest.mark.parametrize("labels", ["indoor", "outdoor", [f"thing {index}" for index in range(40)]])
def test_colours_are_distinct_and_stay_with_their_words(labels):
    vocabulary = read_vocabulary(labels)
    legend = Legend().changed_to(vocabulary)
    assert pdist(cv2.cvtColor(legend.palette[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]).min() > 20
    assert Legend().changed_to(vocabulary[::-1]).colours == legend.colours
    other = legend.changed_to([*read_vocabulary("anvil, aardvark, apron"), *vocabulary[3:]])
    assert all(other.colours[label.name] == legend.colours[label.name] for label in vocabulary[3:])
