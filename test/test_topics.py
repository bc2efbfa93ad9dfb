import pytest

from geoze_ros import Config, GeozeError
from geoze_ros.sensors.topics import find_rig


def graph(*topics):
    kinds = {
        "camera_info": "CameraInfo",
        "points": "PointCloud2",
        "cloud": "PointCloud2",
        "compressed": "CompressedImage",
        "compressedDepth": "CompressedImage",
    }
    return {topic: "sensor_msgs/msg/" + kinds.get(topic.rpartition("/")[2], "Image") for topic in topics}


def camera(namespace, *images):
    transports = ("", "/compressed", "/compressedDepth")
    return [
        f"{namespace}/camera_info",
        *(f"{namespace}/{image}{transport}" for image in images for transport in transports),
    ]


@pytest.mark.parametrize(
    ("topics", "expected"),
    [
        (
            [
                *camera("/c/color", "image_raw"),
                *camera("/c/depth", "image_rect_raw"),
                *camera("/c/infra1", "image_rect_raw"),
                *camera("/c/aligned_depth_to_color", "image_raw"),
                "/c/depth/color/points",
            ],
            "rgb /c/color/image_raw; depth /c/aligned_depth_to_color/image_raw",
        ),
        (
            [
                *camera("/zed/rgb", "image_rect_color", "image_rect_gray"),
                *camera("/zed/left", "image_rect_color"),
                *camera("/zed/right", "image_rect_color"),
                *camera("/zed/rgb_raw", "image_raw_color"),
                *camera("/zed/depth", "depth_registered"),
            ],
            "rgb /zed/rgb/image_rect_color; depth /zed/depth/depth_registered",
        ),
        (
            [*camera("/oak/rgb", "image_raw", "image_rect"), *camera("/oak/stereo", "image_raw")],
            "rgb /oak/rgb/image_rect; depth /oak/stereo/image_raw",
        ),
        (["/rgbd/image", "/rgbd/depth_image", "/rgbd/camera_info"], "rgb /rgbd/image; depth /rgbd/depth_image"),
        (
            [*camera("/depth_camera", "image_raw"), *camera("/depth_camera/depth", "image_raw")],
            "rgb /depth_camera/image_raw; depth /depth_camera/depth/image_raw",
        ),
        (
            [
                *camera("/a", "image_raw"),
                *camera("/b", "image_raw"),
                "/ouster/points",
                "/ouster/range_image",
                "/debug",
                *(f"/geoze/{name}" for name in ("cloud", "scan", "query/cloud", "overlay")),
            ],
            "rgb /a/image_raw, /b/image_raw; cloud /ouster/points",
        ),
    ],
)
def test_finds_one_topic_for_each_sensor(topics, expected):
    assert str(find_rig(graph(*topics), Config())) == expected


def test_each_depth_camera_goes_with_its_own_colour():
    topics = [topic for name in ("/a/color", "/a/depth", "/b/color", "/b/depth") for topic in camera(name, "image")]
    rig = find_rig(graph(*topics), Config())
    assert [rig.colours_for(depth) for depth in rig.depths] == [("/a/color/image",), ("/b/color/image",)]


def test_named_topics_win():
    topics = graph(
        "/a/image/compressed", "/calibration/x/camera_info", *camera("/b/depth", "image"), "/x/points", "/y/points"
    )
    rig = find_rig(
        topics, Config(rgb="a/image", cloud="/x/points, /y/points", camera_info="/calibration/x/camera_info")
    )
    assert str(rig) == "rgb /a/image/compressed; cloud /x/points, /y/points"


@pytest.mark.parametrize(
    ("topics", "settings", "message"),
    [
        (camera("/a", "image"), {}, "no depth image or PointCloud2 topic"),
        (["/x/points"], {}, "no colour image topic"),
        (["/x/points", "/a/image"], {}, "provide /a/camera_info"),
        (["/x/points", "/y/points"], {}, "name the sensors with `cloud`"),
        (["/x/points"], {"cloud": "/x/point"}, "found: /x/points"),
    ],
)
def test_says_what_to_do(topics, settings, message):
    with pytest.raises(GeozeError, match=message):
        find_rig(graph(*topics), Config(**settings))
