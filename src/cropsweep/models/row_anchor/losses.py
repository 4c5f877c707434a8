"""The paper's losses, equations 9 to 13. Those on logits give one value for each row of each slot."""

import math

import torch
from torch import Tensor
from torch.nn import functional

AUXILIARY_WEIGHT = 0.1  # of each loss but the cross-entropy


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """In its binary form: each cell's softmax probability is judged as a yes or a no."""
    log_yes = logits.log_softmax(-1)
    log_no = torch.log1p(-log_yes.exp().clamp(max=1 - 1e-6))
    return -(targets * log_yes + (1 - targets) * log_no).sum(-1)


def structure(logits: Tensor) -> Tensor:
    """The L1 distance from each row's probabilities to the next row's. Rows are the second dimension."""
    return logits.softmax(-1).diff(dim=1).abs().sum(-1)


def knowledge_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """SKD: the student's divergence from the teacher, in bits. The teacher does not learn from it."""
    own, taught = student.log_softmax(-1), teacher.detach().log_softmax(-1)
    return (own.exp() * (own - taught)).sum(-1) / math.log(2)


def binary_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """SKD for logits that each stand for a yes or a no."""
    yes_and_no = (functional.pad(logits.float()[..., None], (0, 1)) for logits in (student, teacher))
    return knowledge_distillation(*yes_and_no)


def attention_distillation(students: list[Tensor], teachers: list[Tensor]) -> Tensor:
    """SAD: the squared distance between where each pair of maps looks, as a mean over the batch."""

    def attention(features: Tensor) -> Tensor:
        # At the scale that batch norm gives, one pixel would take all the attention, and this loss's
        # gradient would drown the others'.
        sums = features.sum(1, dtype=torch.float32) / math.sqrt(features.shape[1])
        return sums.flatten(1).softmax(1)

    pairs = zip(students, teachers, strict=True)
    return torch.stack(
        [(attention(s) - attention(t.detach())).square().sum(1).mean() for s, t in pairs]
    ).sum()
