"""`geoze view` in a real browser."""

import io
import shutil

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from world import ColourEncoder, rgbd, shifted, turned

from geoze_ros import Config, Scene
from geoze_ros.export.viewer import Viewer

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    scene, path = Scene(Config(labels=f"floor, wall, crate, {MARKUP}"), ColourEncoder()), tmp_path_factory.mktemp("map")
    scene.integrate(rgbd(moved_by=shifted(5e6, 0, 0)))
    scene.refine()
    scene.save(path / "map")
    viewer = Viewer(scene, lambda: Scene.load(path / "map", scene.encoder, refine=False), 0)
    yield viewer
    viewer.server.stop()


def test_only_this_machine_and_its_own_page_are_served(viewer):
    port = viewer.server.get_port()
    assert {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port} == {"127.0.0.1"}
    with pytest.raises(InvalidStatus, match="403"), connect(f"ws://127.0.0.1:{port}", origin="https://site.example"):
        pass


def test_a_map_seen_from_all_round_is_shown_upright():
    scene = Scene(Config(labels="floor, wall, crate"), ColourEncoder())
    for yaw in (0, np.pi):
        scene.integrate(rgbd(moved_by=turned(yaw)))
    viewer = Viewer(scene, lambda: scene, 0)
    viewer.server.stop()
    assert list(viewer.server.initial_camera.up) == [0, 0, 1]


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_searching_and_switching_in_a_browser(viewer):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 800, "height": 450})
        page.set_default_timeout(60_000), expect.set_options(timeout=60_000)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(viewer.url)

        def wait_for_colour(is_it):
            for _ in range(60):
                red, green, blue = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[:, :480].T
                if is_it(red, green, blue).sum() > 150:
                    return
                page.wait_for_timeout(500)
            pytest.fail("the colour never showed")

        def choose(control, option):
            page.get_by_label(control).first.click()
            page.get_by_role("option", name=option).click()

        expect(page.get_by_text("crate")).to_be_visible()
        choose("Colours", "camera")
        wait_for_colour(lambda red, green, blue: (blue > 150) & (red < 80) & (green < 80))
        choose("Features", "raw")
        search = page.get_by_role("textbox").first
        search.fill("crate")
        expect(page.get_by_text("at (5000002.")).to_be_visible()
        wait_for_colour(lambda red, green, blue: (red > 220) & (green > 220) & (blue < 200))
        search.fill(MARKUP)
        expect(page.get_by_text(f"{MARKUP}: not found")).to_be_visible()
        assert all(url.startswith((viewer.url, "data:", "blob:")) for url in requested)
