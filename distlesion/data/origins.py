"""Names the published data sets that images come from.

Their ids tell, and the layout does not, since a clinic's own table may copy any layout.
"""

import re
from collections import Counter
from collections.abc import Sequence

from distlesion.core.words import listed
from distlesion.data.manifest import Sample

HAM10000 = range(24_306, 34_321)  # the numbers of its images in the ISIC Archive
_FILE_NAMES = {
    "PAD-UFES-20": r"PAT_\d+_\d+_\d+",
    "PH2": r"IMD\d{3}\b",
    "the retinal OCT set of Kermany et al.": r"(CNV|DME|DRUSEN|NORMAL)-\d+-\d+",
}


def name_data(samples: Sequence[Sample]) -> str:
    """Such as "HAM10000", with shares if there are several sources. Empty if none is known."""
    counts = Counter(map(_origin, samples))
    if len(counts) < 2:
        return next(iter(counts), "")
    return listed([f"{name or 'other sources'} ({count:,})" for name, count in counts.most_common()])


def _origin(sample: Sample) -> str:
    if isic := re.search(r"ISIC_(\d{7})(?!\d)", sample.path.name):
        if int(isic[1]) in HAM10000:
            return "HAM10000"
        if "BCN_" in (sample.lesion or ""):
            return "BCN20000"
        return "MILK10k" if sample.fields.get("attribution") == "MILK study team" else "the ISIC Archive"
    return next((name for name, pattern in _FILE_NAMES.items() if re.match(pattern, sample.path.name)), "")
