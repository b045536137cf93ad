"""The typed results of the program's commands, apart from the job. All money is in XMR."""

import csv
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Self


def xmr(piconero: str) -> Decimal:
    """Converts an amount from the program's JSON to XMR, without rounding."""
    whole, fraction = divmod(int(piconero), 10**12)
    return Decimal(f"{whole}.{fraction:012}".rstrip("0"))


@dataclass(frozen=True)
class Quote:
    """What a job would cost: from `least` to `total`. Without a budget, `total` goes in escrow."""

    work: Decimal
    audits: Decimal
    fee: Decimal
    least: Decimal
    total: Decimal
    price: Decimal
    """The price of 10^12 operations."""
    balance: Decimal
    play_money: bool
    tokens: int | None
    """How many tokens a job on a pretrained model reads."""
    seconds: float
    """About how long the job's rounds would take."""
    seconds_measured: bool
    """Whether `seconds` is scaled from a recent job's speed, and is not only a guess."""
    same_job_id: str | None
    """The id of the very same job, if this account has finished that already."""

    @classmethod
    def _from_json(cls, result: dict[str, Any]) -> Self:
        sums = ("work", "audits", "fee", "least", "total", "price", "balance")
        amounts = {name: xmr(result[name]) for name in sums}
        return cls(
            **amounts,
            play_money=result["play_money"],
            tokens=result.get("tokens"),
            seconds=float(result["seconds"]),
            seconds_measured=result["seconds_measured"],
            same_job_id=result["same_job_id"] or None,
        )


@dataclass(frozen=True)
class Balance:
    """An account's money: what it can spend, what its jobs hold, and what is on its way out."""

    available: Decimal
    escrow: Decimal
    withdrawing: Decimal
    deposit_address: str
    play_money: bool

    @classmethod
    def _from_json(cls, result: dict[str, Any]) -> Self:
        return cls(
            available=xmr(result["balance"]),
            escrow=xmr(result["escrow"]),
            withdrawing=xmr(result["withdrawing"]),
            deposit_address=result["deposit_address"],
            play_money=result["play_money"],
        )


@dataclass(frozen=True)
class Coverage:
    """How many of the tasks in a job's model were recomputed, and what could have escaped."""

    tasks: int
    recomputed: int
    escape_chances: dict[int, float]
    """The highest chance that 1, 10 or 100 wrong updates all escape, if verifiers are honest."""

    @classmethod
    def _from_json(cls, result: dict[str, Any]) -> Self:
        chances = {int(wrong): float(chance) for wrong, chance in result["escape_chances"].items()}
        return cls(result["tasks"], result["recomputed"], chances)


@dataclass(frozen=True)
class Loss:
    """The mean training loss of the rounds since the previous point, up to `round`."""

    round: int
    loss: float


@dataclass(frozen=True)
class Validation:
    """The score on the validation rows after `round` rounds. Real labels have no accuracy."""

    round: int
    loss: float
    accuracy: float | None


@dataclass(frozen=True)
class Incident:
    """A peer's conviction or dismissal, or if `peer_id` is empty the rerun of a diverged job."""

    time: datetime
    round: int
    peer_id: str
    back_to: int | None
    """The round to which the job was rewound, if it was."""
    dismissed: bool = False
    """Whether the peer was only shut out of this job, and not convicted."""


@dataclass(frozen=True)
class History:
    """A job's curves and incidents. A cluster gives at most about 600 points of each curve."""

    losses: list[Loss]
    validations: list[Validation]
    incidents: list[Incident]

    @classmethod
    def _from_json(cls, result: dict[str, Any]) -> Self:
        return cls(
            [Loss(point["round"], point["loss"]) for point in result["losses"]],
            [Validation(v["round"], v["loss"], v["accuracy"]) for v in result["validations"]],
            [
                Incident(
                    datetime.fromisoformat(i["time"]),
                    i["round"],
                    i["peer_id"],
                    i["back_to"],
                    i["dismissed"],
                )
                for i in result["incidents"]
            ],
        )

    @classmethod
    def _from_metrics(cls, path: Path) -> Self:
        """Reads the metrics.csv of a local run."""
        history = cls([], [], [])
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                done = int(row["round"])
                history.losses.append(Loss(done, float(row["train_loss"])))
                if loss := row["validation_loss"]:
                    accuracy = row["validation_accuracy"]
                    # A round validates the model that it starts from.
                    score = Validation(done - 1, float(loss), float(accuracy) if accuracy else None)
                    history.validations.append(score)
        return history
