from pathlib import Path

import numpy as np

from cropsweep.datasets.samples import Sample
from cropsweep.datasets.scan import ImageFile
from cropsweep.datasets.shortcuts import judge_clues


def telling(labels, groups=None, widths=None, borders=None, **columns):
    rows = range(len(labels))
    files = [
        ImageFile(
            Sample("", Path(), metadata={name: str(values[row]) for name, values in columns.items()}),
            stamp="",
            digest="",
            width=100 if widths is None else widths[row],
            height=100,
        )
        for row in rows
    ]
    borders = np.zeros((len(labels), 24)) if borders is None else borders
    clues = judge_clues(files, borders, labels, np.array(rows) if groups is None else groups)
    return {clue.column or clue.kind for clue in clues if clue.telling}


def test_each_kind_of_clue_is_found_even_for_a_rare_class():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1], [280, 20])
    noise = random.integers(4, size=300)
    assert telling(labels, widths=100 + 20 * labels, day=noise) == {"size"}
    assert telling(labels, borders=random.normal(30 * labels[:, None], 20, (300, 24))) == {"border"}
    assert telling(labels, site=np.where(labels, "B", "A"), day=noise) == {"site"}
    assert telling(labels, air=random.normal(20 + 5 * labels)) == {"air"}


def test_a_serial_number_in_a_sorted_table_is_no_clue():
    assert not telling(np.repeat([0, 1], 100), id=np.arange(200))


def test_what_only_identifies_a_group_raises_no_alarm():
    alarms = 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        count = int(random.integers(8, 60))
        groups = np.repeat(np.arange(count), random.integers(1, 7, count))
        alarms += bool(
            telling(
                groups % random.integers(2, 4),
                groups,
                widths=random.integers(90, 110, count)[groups],
                borders=random.normal(0, 30, (count, 24))[groups],
                plot=groups,
                day=random.integers(3, size=count)[groups],
            )
        )
    assert alarms <= 1


def test_too_few_groups_allow_no_judgement():
    labels = np.repeat([0, 1], 50)
    assert not telling(labels, groups=labels, widths=100 + labels)
