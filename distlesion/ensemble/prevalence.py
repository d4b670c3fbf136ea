"""From probabilities for equally common classes to those for a clinic's own mix of classes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from distlesion.core.errors import UserError, nearest
from distlesion.ensemble.trust import Trust

MALIGNANT, BENIGN = "malignant", "benign"


def class_shares(
    prevalence: Mapping[str, float], classes: Sequence[str], trust: Trust, counts: Mapping[str, int]
) -> np.ndarray | None:
    """Each class's share under the setting `prevalence`, or None if that is empty.

    A key is a class or, for those of its classes that have no key, `malignant` or `benign`. If the keys cover
    every class, their values may be counts. Classes without a key of their own divide what is left for them
    in the proportions of `counts`, the training images.
    """
    if not prevalence:
        return None
    keys = {MALIGNANT: MALIGNANT, BENIGN: BENIGN} | {name.casefold(): name for name in classes}
    given: dict[str, float] = {}
    for key, value in prevalence.items():
        if (name := key if key in classes else keys.get(key.casefold())) is None:
            raise UserError(f"prevalence names {key}, which is no class; {nearest(key, list(keys.values()))}")
        if name in given:
            raise UserError(f"prevalence names {name} twice; give it once.")
        if not (isinstance(value, int | float) and math.isfinite(value) and value >= 0):
            raise UserError(f"prevalence: {key} cannot be {value}; give a share or a count of 0 or more.")
        given[name] = value
    shares = np.array([given.get(name, np.nan) for name in classes], float)
    sizes = np.array([counts.get(name, 1) for name in classes])
    serious = np.isin(classes, trust.must_not_miss(classes))
    for name, members in ((MALIGNANT, serious), (BENIGN, ~serious)):
        if name in given and name not in classes:
            if not members.any():
                raise UserError(
                    f"prevalence names {name}, but no class is known to be that; name the classes."
                )
            _divide(shares, sizes, members, given[name], f"{name}={given[name]:g}")
    if np.isnan(shares).any():
        _divide(shares, sizes, np.ones(len(classes), bool), 1, "1")
    if np.count_nonzero(shares) < 2:
        raise UserError("prevalence leaves fewer than two classes possible; give more of them a share.")
    return shares / shares.sum()


def _divide(shares: np.ndarray, sizes: np.ndarray, among: np.ndarray, total: float, name: str) -> None:
    """Those that have no share yet divide what the others leave of `total`."""
    unnamed, taken = among & np.isnan(shares), np.nansum(shares[among])
    if (taken > total if unnamed.any() else taken != total) and not math.isclose(taken, total):
        raise UserError(
            f"prevalence gives {taken:g} to classes that must share {name}; write 0.02 for 2%, "
            "or give every class its own count."
        )
    shares[unnamed] = max(total - taken, 0) * sizes[unnamed] / sizes[unnamed].sum()


def reweight(probabilities: np.ndarray, shares: np.ndarray | None) -> np.ndarray:
    """Bayes' rule, given that a class looks the same in every clinic."""
    if shares is None:
        return probabilities
    weighted = np.maximum(probabilities, 1e-12) * shares
    return weighted / weighted.sum(-1, keepdims=True)
