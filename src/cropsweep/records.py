"""The records that OUT holds. Changing one changes the stored format: see FORMAT."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cropsweep.job import Canopy, Grader, Job, Metric, Model, Train, optional

# Raise this, and migrate in runs/, when a stored record stops being readable as it is.
FORMAT = 1

Scores = dict[str, float]
SEGMENTER = "segmenter"  # the role of the parent that a grader predicts with


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants", protected_namespaces=())


class Stored(Record):
    format: int = FORMAT


class Problem(Record):
    image: str
    problem: str  # a short fixed phrase, such as "unreadable image"
    detail: str
    left_out: bool = False  # the file could not be used; too many of these stop the run


class Outline(Record):
    """A shape as the audit page draws it, in fractions of the image's width and height."""

    label: str
    box: tuple[float, float, float, float]  # left, top, right, bottom
    polygons: list[list[tuple[float, float]]] = []


class ShownImage(Record):
    image: str
    label: str  # the class, or the classes of its shapes
    part: str  # in the first fold
    outlines: list[Outline] = []


class ImageSet(Record):
    """Copies of one photo, shown side by side."""

    images: list[ShownImage]
    detail: str


class AuditSummary(Stored):
    source_format: str
    task: str
    classes: list[str]
    images: int  # usable images, including any excluded as copies
    groups: int
    counts: dict[str, dict[str, int]]  # first fold: train, val, test or excluded → class → images
    split_method: str  # a phrase that completes "Images were split ..."
    copy_pairs: int
    leaked: int  # training or validation images that share a group with a held-out image
    findings: list[str]  # what was checked and found, as whole sentences
    warnings: list[str]  # what the user should act on, as whole sentences
    problems: list[Problem]
    # Images by part. An image with shapes may count under several classes, so `counts` need not add up to it.
    part_sizes: dict[str, int] = {}
    class_groups: dict[str, int] = {}  # class → the groups that show it
    folds: int = 1
    conflicts: int = 0  # photos whose copies have different labels
    # Bounded selections for the audit page.
    sheet: list[ShownImage] = []
    copy_examples: list[ImageSet] = []
    conflict_examples: list[ImageSet] = []


class Preprocessing(Record):
    """All that turns a file into the network's input."""

    image_size: tuple[int, int]  # height, width
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # The values of 16-bit images that become 0 and 1: the range of the training images.
    deep_range: tuple[float, float] | None = None
    # With tiles, the longer side that an image is resized to before it is cut.
    frame: int | None = optional()
    # A regressor works in these units: the mean and standard deviation of the training labels.
    label_scale: tuple[float, float] | None = optional()

    @property
    def fitted_size(self) -> tuple[int, int]:
        """The height and width that a decoded image is fitted inside."""
        return (self.frame, self.frame) if self.frame else self.image_size


class Calibration(Record):
    """Chosen on validation data once training is over, and stored with the weights."""

    temperature: float = 1  # divides a classifier's logits
    threshold: float | None = None  # the lowest confidence at which an object is reported


class Grading(Record):
    grader: Grader
    canopy: Canopy | None  # None without thermal images
    symptoms: list[str]  # the segmenter's classes; none without photos
    segmenters: list[str]  # the parent trials, first the one that measures new photos


class Feature(Record):
    """As the training data shows it."""

    name: str
    source: str  # thermal or symptom
    mean: float
    sd: float
    correlation: float
    contribution: float
    kept: bool


class FeatureTable(Stored):
    features: list[Feature]


class TrialSettings(Stored):
    """A trial with nothing left to derive. `train.stages` is always set, each with its rate."""

    name: str
    fingerprint: str
    purpose: Literal["final", "search"]  # only final trials see test data
    task: str
    classes: list[str]
    ordered: bool
    seed: int
    fold: int
    leaks: Literal["remove", "keep"]
    model: Model
    weights: str | None  # the pretrained weights' tag
    train: Train
    preprocessing: Preprocessing
    grading: Grading | None = optional()


class Epoch(Record):
    epoch: int  # from 1, counted across stages
    stage: int  # from 1
    lr: float
    train_loss: float
    val_loss: float
    val: Scores
    seconds: float


class ModelCost(Record):
    params: int
    gmac: float
    size_mb: float
    latency_ms: float  # one image, on the trial's device


class TrialResult(Stored):
    status: Literal["done", "pruned", "failed"]
    error: str | None = None
    diverged: bool = False  # a failure that the settings caused, and that would come again
    best_epoch: int | None = None
    val: Scores = {}
    test: Scores = {}
    train_seconds: float = 0
    device: str = ""
    precision: str = ""
    cost: ModelCost | None = None
    calibration: Calibration = Calibration()


class Variant(Record):
    name: str
    kind: Literal["base", "compare", "ablate"]
    overrides: dict[str, Any]  # an ablation has exactly one: the ablated key and its value
    base_value: Any = None  # for an ablation, what the base has for that key


class PlannedTrial(Record):
    """A row of results.csv. Variants with equal settings name the same trial."""

    variant: str
    seed: int
    fold: int  # from 0; users see folds counted from 1
    trial: str


class PlannedParent(PlannedTrial):
    """A trial that the variant's own trial builds on."""

    role: str


class Suggestion(Record):
    number: int  # from 0
    values: dict[str, Any]  # by dotted key
    trial: str
    status: Literal["running", "done", "pruned", "failed"] = "running"
    score: float | None = None  # the best validation score
    curve: list[float] = []  # the best score so far after each epoch of the last stage
    # Over all stages, so that `status` need not open the trial. Earlier ledgers lack them.
    epochs_done: int = 0
    epochs: int | None = None
    seconds: float = 0
    error: str | None = None


class Ledger(Stored):
    name: str
    space: dict[str, Any]  # by dotted key: a list of choices, or {log|uniform|int: [lowest, highest]}
    suggestions: list[Suggestion] = []
    winner: int | None = None
    exhausted: bool = False  # every point of the space has been tried


class PlannedSearch(Record):
    variant: str
    fold: int
    ledger: str


class Manifest(Stored):
    """What the latest run of a job asked for. Trials of earlier jobs stay in OUT, unlisted."""

    job: Job  # with the base's derived settings filled in
    versions: dict[str, str]
    classes: list[str]
    ordered: bool
    metric: Metric
    variants: list[Variant]  # the base comes first
    trials: list[PlannedTrial]  # a searched variant's trials appear once it has a winner
    searches: list[PlannedSearch] = []
    parents: list[PlannedParent] = []
    # Each is false in an OUT that was begun before that default, so that its jobs go on naming its trials.
    quick_by_default: bool = False
    flip_average_by_default: bool = False
