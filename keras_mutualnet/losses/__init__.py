"""What one network learns from another, and how outputs are set against labels."""

from .distillation import Distillation, distillation_for
from .divergences import BinaryKL, SoftmaxKL
from .labels import as_loss, default_loss, kind_of
from .metrics import copy_metric
from .outputs import fit_to_labels, head_activation, logits_of, per_output

__all__ = [
    "BinaryKL",
    "Distillation",
    "SoftmaxKL",
    "as_loss",
    "copy_metric",
    "default_loss",
    "distillation_for",
    "fit_to_labels",
    "head_activation",
    "kind_of",
    "logits_of",
    "per_output",
]
