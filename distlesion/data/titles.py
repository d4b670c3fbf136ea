"""Readable names for classes, OCT measurements and OCT structures. Tables of data keep the codes.

A recipe has the setting `titles`, and its run and export keep that as `run.titles` in metrics.json:

    Titles(config.titles)                                         while training
    folder.read_titles().with_setting(config.titles, classes)     in `evaluate` and `serve`
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from distlesion.core.errors import UserError, nearest
from distlesion.data.names import column_key

# Only exact codes are named. A label that is already in words, such as "lentigo maligna", keeps them.
_KNOWN = {
    # HAM10000 and ISIC 2019
    "mel": "Melanoma",
    "nv": "Melanocytic nevus",
    "bcc": "Basal cell carcinoma",
    "akiec": "Actinic keratosis or intraepithelial carcinoma",
    "ak": "Actinic keratosis",
    "bkl": "Benign keratosis",
    "df": "Dermatofibroma",
    "vasc": "Vascular lesion",
    "scc": "Squamous cell carcinoma",
    "unk": "None of the other classes",
    # MILK10k
    "sccka": "Squamous cell carcinoma or keratoacanthoma",
    "inf": "Inflammatory or infectious condition",
    "ben_oth": "Other benign lesion",
    "mal_oth": "Other malignant lesion",
    # PAD-UFES-20
    "ack": "Actinic keratosis",
    "bod": "Bowen's disease",
    "nev": "Melanocytic nevus",
    "sek": "Seborrheic keratosis",
    # Retinal OCT
    "amd": "Age-related macular degeneration",
    "cnv": "Choroidal neovascularisation",
    "dme": "Diabetic macular edema",
    "drusen": "Drusen",
    "normal": "Normal",
    # The measurements of the OCT recipes, where their names do not say enough
    "nucleus_area": "Mean area of a nucleus",
    "nucleus_area_sd": "Standard deviation of nuclear area",
    "nucleus_aspect": "Nuclear aspect ratio",
    "sc_thickness": "Stratum corneum thickness",
    "sc_undulation": "Stratum corneum undulation",
    "cyst_count": "Number of cysts",
    "drusen_count": "Number of drusen",
    "drusen_largest": "Area of the largest druse",
    "subretinal": "Subretinal material",
    "subretinal_area": "Area of subretinal material",
    "subretinal_height": "Height of subretinal material",
}
_BY_KEY = {column_key(code): name for code, name in _KNOWN.items()}


@dataclass(frozen=True)
class Titles:
    """`given` is the setting `titles`. A model's own are `folder.read_titles()`."""

    given: Mapping[str, str] = field(default_factory=dict)

    def name(self, code: str) -> str:
        """`mel` is "Melanoma", and `solar_lentigo` is "Solar lentigo"."""
        words = code.replace("_", " ").strip() or code
        plain = words.capitalize() if words.islower() else words
        return self.given.get(code, "").strip() or _BY_KEY.get(column_key(code), plain)

    def code(self, code: str) -> str:
        """The code to show beside the name, or nothing if it would only repeat the name."""
        return "" if column_key(self.name(code)) == column_key(code) else code

    def label(self, code: str) -> str:
        """The name with its code, as in "Melanoma (mel)"."""
        return f"{self.name(code)} ({code})" if self.code(code) else self.name(code)

    def measurement(self, code: str, unit: str = "") -> str:
        """The name with its unit, which is in `OctConfig.units`, as in "Melanin area (µm²)"."""
        return f"{self.name(code)} ({unit})" if unit else self.name(code)

    def with_setting(self, titles: Mapping[str, str], codes: Iterable[str]) -> "Titles":
        """Adds a command's `titles`. Refuses one for anything but these codes."""
        known = list(codes)
        for code in titles:
            if code not in known:
                raise UserError(f"titles: '{code}' is no class or measurement; {nearest(code, known)}")
        return Titles({**self.given, **titles})
