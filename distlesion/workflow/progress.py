"""Turns the workers' events into lines, a progress bar, the log and W&B records."""

from collections.abc import Callable
from contextlib import suppress

from distlesion.core.display import Display
from distlesion.runs.folder import RunFolder
from distlesion.training.cohorts import Event, Schedule
from distlesion.workflow.tracking.tracker import Tracker


class Progress:
    def __init__(
        self,
        schedule: Schedule,
        display: Display,
        run: RunFolder,
        tracker: Tracker,
        after_epoch: Callable[[], None],
    ) -> None:
        self.failed: dict[str, str] = {}  # the reason, by member or segmenter
        self._display, self._tracker, self._after_epoch = display, tracker, after_epoch
        self._log = run.log_file
        self._specs = {spec.name: spec for spec in schedule.specs}
        self._shares = {
            spec.name: cohort.seconds / len(cohort.specs)
            for cohort in schedule.cohorts
            for spec in cohort.specs
        }
        self._done = dict.fromkeys(self._specs, 0.0)
        self._stage = "Training" if schedule.specs[0].member_names else "Training the segmenter"
        self(Event([]))

    def __call__(self, event: Event) -> None:
        say = self._display.say
        if event.note:
            say(event.note)
        if event.details:
            # The failure in these details may be a full disk.
            with suppress(OSError), open(self._log, "a", encoding="utf-8", errors="backslashreplace") as log:
                print(event.details, file=log)
        for name in event.specs:
            spec = self._specs[name]
            epochs = spec.train.epochs
            self._done[name] = 1.0 if event.failure or not epochs else event.epochs / epochs
            for record in [event.record] if event.record else event.history:
                self._tracker.epoch(name, spec.config, record)
            if event.ends(epochs):
                self._tracker.end(name, event.failure)
            if event.failure:
                self.failed |= dict.fromkeys(spec.member_names or [name], event.failure)
                say(f"{name} failed: {event.failure}")
            elif event.record:
                self._after_epoch()
                score = f"{spec.score.replace('_', ' ')} {event.record[spec.score]:.3f}"
                say(f"{name:<{max(map(len, self._specs))}}  epoch {event.epochs:.0f}/{epochs}  {score}")
        done = sum(self._done[name] * share for name, share in self._shares.items())
        self._display.progress(self._stage, done, sum(self._shares.values()))
