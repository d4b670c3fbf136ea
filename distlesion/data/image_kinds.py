"""Says which kind of image a data set holds, in fixed words that a model may pass on."""

from collections import Counter
from collections.abc import Sequence

from distlesion.core.words import listed
from distlesion.data.manifest import Sample
from distlesion.data.origins import name_data

DERMOSCOPY, CLINICAL = "dermoscopy images", "clinical photographs"
_BY_TYPE = {"dermoscop": DERMOSCOPY, "dermatoscop": DERMOSCOPY, "clinical": CLINICAL}
_BY_SET = {
    "HAM10000": DERMOSCOPY,
    "BCN20000": DERMOSCOPY,
    "PH2": DERMOSCOPY,
    "PAD-UFES-20": CLINICAL,
    "retinal OCT": "retinal OCT scans",
}


def name_kind(samples: Sequence[Sample]) -> str:
    """From the ISIC Archive's column `image_type`, or from the data set. Empty unless most are known."""
    counts = Counter(map(_kind, samples))
    if 2 * counts.pop("", 0) >= len(samples):
        return ""
    # A few stray pictures do not make a model fit for their kind.
    return listed(sorted(kind for kind, count in counts.items() if count >= 0.05 * len(samples)))


def _kind(sample: Sample) -> str:
    stated = sample.fields.get("image_type", "").lower()
    text, kinds = (stated, _BY_TYPE) if stated else (name_data([sample]), _BY_SET)
    return next((kind for words, kind in kinds.items() if words in text), "")
