"""audit.html: what the data holds and how it was split."""

from collections import Counter
from itertools import cycle

from cropsweep.errors import InputError
from cropsweep.reporting.pages import data_uri, render
from cropsweep.runs import Run
from cropsweep.storage import Location

SHOWN_SIZES = 8
SHOWN_PROBLEMS = 200
# Bright, and none of them green or brown, so that they show on foliage and soil.
OUTLINE_COLOURS = ("#ffe100", "#00e5ff", "#ff4fd8", "#ff7a00", "#6f8bff", "#ff2e2e", "#c08bff", "#ffffff")


def write_audit_page(run: Run) -> Location:
    summary = run.audit()
    if summary is None:
        raise InputError(f"{run.location} holds no audit. Give the folder that `cropsweep audit` wrote.")
    samples = run.samples().select(["image", "width", "height"]).to_pydict()
    sizes = dict(zip(samples["image"], zip(samples["width"], samples["height"], strict=True), strict=True))
    thumbnails = run.thumbnails()
    # The outlines on graded photos are symptoms, not the classes.
    examples = [found.images for found in summary.copy_examples + summary.conflict_examples]
    drawn = {o.label for images in [summary.sheet, *examples] for shown in images for o in shown.outlines}
    outlined = summary.classes if drawn <= set(summary.classes) else sorted(drawn)
    page = render(
        "audit.html",
        audit=summary,
        parts=[part for part, images in summary.part_sizes.items() if images],
        class_sizes=sum(map(Counter, summary.counts.values()), Counter[str]()),
        sizes=sizes,
        common_sizes=Counter(sizes.values()).most_common(SHOWN_SIZES),
        distinct_sizes=len(set(sizes.values())),
        smallest=min(sizes.values(), key=lambda size: size[0] * size[1]),
        largest=max(sizes.values(), key=lambda size: size[0] * size[1]),
        thumbnail=lambda image: data_uri(thumbnails[image], "image/jpeg"),
        colours=dict(zip(outlined, cycle(OUTLINE_COLOURS))),
        problems=sorted(summary.problems, key=lambda problem: not problem.left_out)[:SHOWN_PROBLEMS],
    )
    run.audit_page.write_bytes(page.encode())
    return run.audit_page
