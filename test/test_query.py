import threading

import numpy as np
import pytest
from world import ROOM, looking, rgbd, shifted, truth

from geoze_ros import GeozeError


def test_two_things_are_two_answers(new_scene):
    scene = new_scene(noise=0.05)
    scene.integrate(rgbd(boxes=[*ROOM, ("crate", (2.81, 1.21, 0), (3.19, 1.59, 0.39))]))
    scene.refine()
    matches = scene.query("  Crate ")
    assert len(matches) == 2 and matches[0].score >= matches[1].score
    large, small = sorted(matches, key=lambda match: -match.voxels)
    np.testing.assert_allclose([large.center, small.center], [[2.35, 0, 0.42], [2.9, 1.37, 0.27]], atol=0.12)
    np.testing.assert_allclose(large.size, 0.6, atol=0.12)
    assert scene.query("giraffe") == []


def test_labels_change_without_mapping_again(new_scene):
    scene = new_scene()
    scene.integrate(rgbd())
    before = scene.label()
    assert (before.labels == truth(before.positions)[0]).mean() > 0.95
    scene.set_labels("container: barrel, crate; wall; floor")
    np.testing.assert_array_equal(scene.label().labels, 2 - before.labels)
    with pytest.raises(GeozeError):
        scene.set_labels([])
    assert scene.label().names == ("container", "wall", "floor") and scene.encoder.images == 1


@pytest.mark.parametrize("text", ["", " \n", "x" * 1000])
def test_unusable_text_is_refused(new_scene, text):
    with pytest.raises(GeozeError):
        new_scene().query(text)


def test_readers_see_a_whole_map_while_it_grows_and_rolls(new_scene):
    scene = new_scene(rolling=True, window_radius=8, voxel_size=0.1)
    scene.integrate(rgbd())

    def drive():
        for step in range(12):
            scene.integrate(rgbd(looking(), moved_by=shifted(6 * step, 0, 0)))
            scene.refine()

    driver = threading.Thread(target=drive)
    driver.start()
    while driver.is_alive():
        cloud = scene.label()
        cloud.positions[:, 0] %= 6
        assert (cloud.labels == truth(cloud.positions)[0]).mean() > 0.9
        assert scene.query("crate")
    assert scene.label().positions[:, 0].min() > 50
