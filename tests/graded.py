"""A grade job on the demo's synthetic seedlings, with a tiny segmenter."""

SEGMENTER = {
    "name": "mask-rcnn",
    "backbone": "test_resnet",
    "pretrained": False,
    **{"channels": 16, "hidden": 32, "proposals": 20, "rois": 16, "mask_layers": 1, "mask_rois": 4},
}


def job(table, data=(), **sections):
    columns = {"image": "photo", "thermal": "thermal", "air_temperature": "air", "annotations": "outlines"}
    fixed = {"label": "grade", "ordered": True, "group": "plant", "split": [0.5, 0.25, 0.25]}
    return {
        "data": {"source": str(table), **columns, **fixed, **dict(data)},
        "model": SEGMENTER,
        "train": {"epochs": 1, "image_size": 64, "batch_size": 8, "precision": "fp32"},
        "grader": {"name": "naive-bayes"},
        "resources": {"gpus": 0},
        **sections,
    }
