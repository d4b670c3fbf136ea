"""The method of the three papers on photographs. A recipe turns on the stages that its paper has."""

from distlesion.methods.lesion.adapt.before import compare_with_first
from distlesion.methods.lesion.adapt.first import open_first
from distlesion.methods.lesion.cutting import cut_to_lesions
from distlesion.methods.lesion.ensembling import ensemble_members
from distlesion.methods.lesion.explaining import explain_run
from distlesion.methods.lesion.ranges import add_missing_ranges
from distlesion.methods.lesion.results import save_results
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.lesion.study.stage import Study
from distlesion.workflow.command import Command
from distlesion.workflow.method import Metrics, RunData
from distlesion.workflow.networks import train_networks


def train(command: Command[LesionConfig], data: RunData) -> Metrics:
    classifiers = list_classifiers(command.config)
    if first := open_first(command.config, command.run, classifiers):  # only in `adapt`
        first.start(command.run, classifiers, data.dataset.split.classes)

    # An R2U-Net finds each lesion, and the images are cut to it (isic2019).
    dataset = cut_to_lesions(command, data.dataset)

    # Each backbone learns with each head, and then from the patient's fields if the recipe names any.
    trained = train_networks(command, classifiers, dataset)
    if not trained:
        raise command.failure(has_model=False)
    add_missing_ranges(trained, dataset, command.run, command.display)

    # SVMs and forests are fitted, to compare with the CNNs (light-cnn).
    study = Study(command.config, classifiers).run(command, trained, dataset)

    # Validation rows give the members their Chi2 weights, and fit the calibration and the referral.
    ensemble = command.executor.call(ensemble_members, trained, dataset.split, command.run)

    if first:
        ensemble.metrics["adapted"] = compare_with_first(command, first, data, ensemble)

    # Grad-CAM shows where the ensemble looks on test images.
    heat = explain_run(command, trained, dataset, data.audit, ensemble)

    return save_results(command, data, trained, ensemble, study, heat)
