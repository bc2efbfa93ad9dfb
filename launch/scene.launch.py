"""Starts the geoze node, and optionally RViz and something to feed the node."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, RegisterEventHandler, Shutdown
from launch.event_handlers import OnProcessIO
from launch.substitutions import LaunchConfiguration, TextSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

SETTINGS = {
    "rgb": "Colour image topics, comma-separated. Found by default.",
    "depth": "Depth image topics. Found by default.",
    "cloud": "PointCloud2 topics. Found by default, if there is no depth image.",
    "labels": "Words separated by commas, or a file of them.",
    "grid_labels": "Words, separated by commas, whose places the grid for Nav2 marks.",
    "config": "Presets or YAML files, comma-separated.",
    "fixed_frame": "Frame of the map. By default odom, or else the root of the TF tree.",
    "encoder": "clip, conceptfusion, lseg, openseg, or a registered one.",
    "remote_encoder": "true: an encoder_node elsewhere encodes the images.",
    "map_name": "Resume and keep saving the map of this name. Needs fixed_frame.",
}


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in SETTINGS.items()),
            DeclareLaunchArgument("namespace", default_value="", description="The robot's, if there are several."),
            DeclareLaunchArgument("rviz", default_value="false", description="Open RViz once mapping starts."),
            DeclareLaunchArgument("demo", default_value="false", description="Play the built-in scene."),
            DeclareLaunchArgument("bag", default_value="", description="Play this bag once the model is loaded."),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Follow /clock."),
            OpaqueFunction(function=start),
        ]
    )


def start(context: LaunchContext) -> list[Any]:
    given = {
        name: LaunchConfiguration(name).perform(context)
        for name in (*SETTINGS, "namespace", "rviz", "demo", "bag", "use_sim_time")
    }
    demo, rviz, simulated = (given[name].lower() in ("true", "1") for name in ("demo", "rviz", "use_sim_time"))
    namespace = given["namespace"].strip("/") or None
    if demo:
        given["config"] = f"demo,{given['config']}"
    parameters = {
        name: ParameterValue(TextSubstitution(text=given[name]), value_type=str) for name in SETTINGS if given[name]
    }
    node = Node(
        package="geoze_ros",
        executable="geoze_node",
        name="geoze",
        namespace=namespace,
        parameters=[{**parameters, "use_sim_time": simulated}],
        output="screen",
        on_exit=Shutdown(),
        sigterm_timeout="60",  # time to save a large map
    )

    actions: list[Any] = []
    if demo:
        actions.append(Node(package="geoze_ros", executable="demo_player", namespace=namespace, output="screen"))
    if given["bag"]:
        # The delay lets the node find the bag's topics before their first messages.
        play = ["ros2", "bag", "play", str(Path(given["bag"]).expanduser().resolve()), "--delay", "3"]
        actions.append(on_log(node, r"Model ready", lambda _: ExecuteProcess(cmd=play, output="screen")))
    if rviz:
        layout = str(Path(__file__).parents[1] / "rviz" / "scene.rviz")
        topics = re.findall(r": (/\S+)", Path(layout).read_text()) if namespace else []
        moved = [(topic, f"/{namespace}{topic}") for topic in topics]
        actions.append(
            on_log(
                node,
                r"Mapping in frame (\S+)",
                lambda found: Node(
                    package="rviz2", executable="rviz2", arguments=["-d", layout, "-f", found[1]], remappings=moved
                ),
            )
        )
    return [*actions, node]


def on_log(node: Node, pattern: str, action: Any) -> RegisterEventHandler:
    """Starts `action(match)` the first time that the node logs the pattern."""
    waiting = [action]

    def read(event: Any) -> Any:
        found = re.search(pattern, event.text.decode(errors="replace"))
        return waiting.pop()(found) if found and waiting else None

    return RegisterEventHandler(OnProcessIO(target_action=node, on_stdout=read, on_stderr=read))
