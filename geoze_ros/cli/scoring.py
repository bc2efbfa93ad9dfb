"""The subcommand that scores results."""

from __future__ import annotations

import json
from argparse import Namespace

from geoze_ros.evaluation import evaluate, read_labelled_points
from geoze_ros.query.vocabulary import read_vocabulary


def run_eval(options: Namespace) -> None:
    cloud, truth = read_labelled_points(options.cloud), read_labelled_points(options.truth)
    names = dict(enumerate(label.name for label in read_vocabulary(options.labels))) if options.labels else cloud.names
    result = evaluate(cloud, truth, options.reach, options.min_points)
    ious = {names.get(index, str(index)): iou for index, iou in result.ious.items()}
    if options.json:
        print(json.dumps({"iou": ious, "miou": result.miou, "accuracy": result.accuracy}))
        return
    width = max(map(len, [*ious, "accuracy"]))
    for name, value in [*ious.items(), ("mIoU", result.miou), ("accuracy", result.accuracy)]:
        print(f"{name:{width}} {value:5.1f}")
