"""Assay trains neural networks on machines that nobody has to trust.

`fit` trains a PyTorch module, `train` runs a job file on this machine, and `Client` calls a
cluster. `evaluate`, `predict` and `generate` use a trained model. All of them run the native
program that this package carries. Only `fit` needs PyTorch.
"""

from typing import TYPE_CHECKING

from ._client import Client
from ._error import Error
from ._job import Comparison, Job
from ._results import Balance, Coverage, History, Incident, Loss, Quote, Validation
from ._train import train
from ._use import Prediction, Scores, evaluate, generate, predict

# fit is left out, so that `from assay import *` needs no PyTorch.
__all__ = [
    "Balance",
    "Client",
    "Comparison",
    "Coverage",
    "Error",
    "History",
    "Incident",
    "Job",
    "Loss",
    "Prediction",
    "Quote",
    "Scores",
    "Validation",
    "evaluate",
    "generate",
    "predict",
    "train",
]

if TYPE_CHECKING:
    from ._fit import fit as fit
else:

    def __getattr__(name: str) -> object:
        """Imports fit, and with it PyTorch, when it is first used."""
        if name != "fit":
            raise AttributeError(f"module 'assay' has no attribute {name!r}")
        try:
            import torch  # noqa: F401
        except ModuleNotFoundError as error:
            raise Error("assay.fit needs PyTorch; install it with: pip install torch") from error
        from ._fit import fit

        return fit
