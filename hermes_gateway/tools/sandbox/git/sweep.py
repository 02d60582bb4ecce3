"""Tells what a confined command planted from what the person made, and disarms the first.

A finding is the person's if it was there before the command, or lies where the command cannot write. This
module also runs after the gateway has died, so it needs only the stdlib.
"""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field

from hermes_gateway.tools.policy.path_rule import within
from hermes_gateway.tools.sandbox.git.disarm import disarm
from hermes_gateway.tools.sandbox.git.disk import lasting_identity
from hermes_gateway.tools.sandbox.git.records import Baseline, Records
from hermes_gateway.tools.sandbox.git.repository import Finding
from hermes_gateway.tools.sandbox.git.survey import Survey, Surveyor
from hermes_gateway.tools.sandbox.git.walker import Walker

#: Disarming one thing can bring another into play, as a pointer hides the config beside it.
_MAX_PASSES = 20


@dataclass
class Outcome:
    """What a sweep did."""

    #: A sentence for each path that was disarmed.
    done: list[str] = field(default_factory=list)
    #: Those of them that concern a repository of the person's.
    for_person: list[str] = field(default_factory=list)
    #: The keys of the findings that were disarmed.
    keys: set[str] = field(default_factory=set)
    #: A sentence for each path that is still armed.
    failed: list[str] = field(default_factory=list)
    #: Something new is still in place, because a running Git may need it.
    has_spared: bool = False


def sweep(
    baseline: Baseline,
    survey: Survey,
    surveyor: Surveyor,
    records: Records,
    *,
    keep_unfinished: bool = False,
) -> Outcome:
    """Disarm what is new in the survey. `keep_unfinished` spares what a running Git may still need."""
    outcome = Outcome()
    for _ in range(_MAX_PASSES):
        planted = _planted(baseline, survey)
        if keep_unfinished:
            outcome.has_spared |= any(finding.may_be_unfinished for finding, _ in planted)
            planted = [each for each in planted if not each[0].may_be_unfinished]
        by_path = defaultdict(list)
        for finding, _ in planted:
            by_path[finding.path].append(finding)
        persons = {finding.path for finding, owner in planted if owner in baseline.persons}
        outcome.failed.clear()
        for path, findings in by_path.items():
            try:
                outcome.done.append(sentence := disarm(path, findings))
            except OSError as error:
                outcome.failed.append(f"{path!r} could not be disarmed: {error.strerror}.")
                continue
            outcome.keys.update(finding.key for finding in findings)
            if path in persons:
                outcome.for_person.append(sentence)
        if not planted:
            break
        survey = surveyor.survey(baseline.around, at_rest=False)
    else:
        outcome.failed = outcome.failed or [f"{path!r} keeps coming back." for path in by_path]
    made = {
        each.identity: each.common_dir
        for each in survey.repositories
        if each.identity not in baseline.persons
        and baseline.around.holds(each.common_dir)
        and not _is_read_only(each.common_dir, baseline)
    }
    if made:
        records.note_repositories(made)
    return outcome


def _planted(baseline: Baseline, survey: Survey) -> list[tuple[Finding, str]]:
    """Return the findings to disarm now, and add to the baseline those that have proved the person's."""
    planted, proved = [], set()
    for finding, owner in survey.findings:
        if finding.key in baseline.accepted:
            continue
        # In its own repositories a command may add remotes. A push to them asks.
        if finding.kind == "destination" and owner not in baseline.persons:
            continue
        if finding.via in proved or _is_read_only(finding.path, baseline):
            proved.add(finding.key)
        else:
            planted.append((finding, owner))
    baseline.accepted |= proved
    # What a planted link or setting leads to may be any file of the person's, and is harmless without it.
    keys = {finding.key for finding, _ in planted if finding.key not in proved}
    return [each for each in planted if each[0].key in keys and each[0].via not in keys - {each[0].key}]


def _is_read_only(path: str, baseline: Baseline) -> bool:
    return any(
        within(path, mount) and lasting_identity(mount) == identity
        for mount, identity in baseline.read_only.items()
    )


def sweep_abandoned(records: Records, surveyor: Surveyor) -> list[str]:
    """Sweep for the commands of processes that died, and say what was done.

    Raises `OSError` if something is still armed, and then the next call tries again.
    """
    done = []
    with records.abandoned() as baselines:
        for baseline in baselines:
            outcome = sweep(baseline, surveyor.survey(baseline.around, at_rest=False), surveyor, records)
            if outcome.failed:
                raise OSError(f"{outcome.failed[0]} Git might run it, so remove it.")
            done += outcome.done
    return done


def recover(home: str) -> list[str]:
    """Do `sweep_abandoned` for a home folder, in a process that has no guard."""
    with contextlib.closing(Records(home)) as records:
        return sweep_abandoned(records, Surveyor(Walker()))
