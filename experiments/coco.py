"""Mean average precision, from pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from .detector import Detection
from .scenes import SIDE, Item


def mean_average_precision(
    truth: Sequence[Sequence[Item]], found: Sequence[Sequence[Detection]]
) -> dict[str, float]:
    """Of the boxes and of the masks, over overlaps from 0.5 to 0.95."""
    known = [_annotation(at, item, item.box) for at, items in enumerate(truth) for item in items]
    answers = [
        {**_annotation(at, each.item, each.box), "score": each.score}
        for at, detections in enumerate(found)
        for each in detections
    ]
    scores = {}
    with contextlib.redirect_stdout(io.StringIO()):
        for name, kind in (("box", "bbox"), ("mask", "segm")):
            evaluation = COCOeval(_indexed(known, len(truth)), _indexed(answers, len(truth)), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            scores[name] = round(float(evaluation.stats[0]), 4)
    return scores


def _annotation(image: int, item: Item, box: np.ndarray) -> dict[str, Any]:
    return {
        "image_id": image,
        "category_id": item.label,
        "bbox": [*box[:2], *(box[2:] - box[:2])],
        "segmentation": masks.encode(np.asfortranarray(item.mask, np.uint8)),
        "area": int(item.mask.sum()),
        "iscrowd": 0,
    }


def _indexed(annotations: list[dict[str, Any]], images: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": at, "height": SIDE, "width": SIDE} for at in range(images)],
        "categories": [{"id": label} for label in {each["category_id"] for each in annotations}],
        "annotations": [{**each, "id": at} for at, each in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
