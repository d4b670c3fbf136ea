"""The settings of the verbs that take no recipe."""

from dataclasses import dataclass

from distlesion.settings.fields import section, setting
from distlesion.settings.schema import PREVALENCE, ReportConfig
from distlesion.settings.sources import EvaluatedData, PredictedData, ReaderSettings

_TITLES = "For a class or an OCT measurement, a name in place of the one that the model has saved"


@dataclass
class InferenceConfig:
    device: str = setting("auto", "Where the networks run", choices=("auto", "cpu", "gpu"))
    batch_size: int | None = setting(None, "Images in a batch. By default, what suits the device", 1)


@dataclass
class PredictConfig(InferenceConfig):
    format: str = setting(
        "table", "A table, or a challenge's submission", choices=("table", "isic", "isic2018", "milk10k")
    )
    data: PredictedData = section(PredictedData)
    prevalence: dict[str, float] = setting({}, PREVALENCE)


@dataclass
class EmbedConfig(InferenceConfig):
    network: str | None = setting(
        None, "The network or backbone whose features are written. By default, the one with most weight"
    )


@dataclass
class EvaluateConfig(InferenceConfig):
    data: EvaluatedData = section(EvaluatedData)
    report: ReportConfig = section(ReportConfig)
    prevalence: dict[str, float] = setting({}, PREVALENCE)
    titles: dict[str, str] = setting({}, _TITLES)


@dataclass
class CompareConfig:
    names: list[str] = setting(
        [], "A name for each result, which the report shows. By default A, B and so on"
    )
    titles: dict[str, str] = setting({}, _TITLES)


@dataclass
class ExportConfig:
    prune: bool = setting(True, "Keep only the members that the validation score needs")
    tolerance: float = setting(0.01, "How much balanced accuracy pruning may lose on validation rows", 0, 1)
    digests: bool = setting(True, "Include the SHA-256 of each training and validation image")
    sketches: bool = setting(False, "Also include `sketches.bin`, by which `evaluate` knows resized copies")


@dataclass(repr=False)  # so that no log shows the token
class ServeConfig(InferenceConfig):
    host: str = setting("127.0.0.1", "The address to listen on. Any but loopback needs a token")
    port: int = setting(8000, "The port. 0 takes any free one", 0, 65535)
    token: str | None = setting(
        None, "16 characters or more. Prefer `$DISTLESION_TOKEN`, as other users can see a command line"
    )
    heat_maps: bool = setting(True, "Offer heat maps. An export loads PyTorch for its first one")
    max_images: int = setting(16, "The most images in a request. Each page of an OCT TIFF counts", 1, 500)
    max_megabytes: float = setting(25.0, "The largest request", 0.01, 500)
    max_megapixels: float = setting(50.0, "The largest image. An OCT scan may have 4 at most", 0.01, 120)
    titles: dict[str, str] = setting({}, _TITLES)


@dataclass
class WeightsConfig:
    weights: str | None = setting(None, "A folder that holds the audit's weights, in place of the hub")


@dataclass
class AuditConfig:
    data: ReaderSettings = section(ReaderSettings)
    grid: WeightsConfig = section(WeightsConfig)
