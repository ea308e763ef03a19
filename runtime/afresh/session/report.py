"""What a reset did. report_text.py shows it, and afresh.status() gives its fields to users."""

import threading
from dataclasses import dataclass, field

from afresh.carry.namespace import NOTEBOOK
from afresh.carry.plan import Plan
from afresh.carry.state import StateScope
from afresh.plugins import adapters
from afresh.plugins.state import Loss
from afresh.plugins.waiting import MOVED_TO, Waiting, recipe_of
from afresh.process.channel import Json
from afresh.process.forking import other_frames
from afresh.process.loop import loop
from afresh.session.overview import Overview, survey

_COMMAND_SHOWN = 120
_IDLE_WORKER = "concurrent.futures.thread", "_worker"
_NOT_COMPARED = (
    "The host was lost or could not be used, so libraries have only the settings that their "
    "adapters carry."
)


def describe_processes(processes: list[Json]) -> list[str]:
    """Without multiprocessing's or joblib's tracker, which starts again when it is needed."""
    return [
        f"process {process['pid']} ({process['command'][:_COMMAND_SHOWN]})"
        for process in processes
        if ".resource_tracker import main" not in process["command"]
    ]


def _background_tasks() -> list[str]:
    tasks = loop.background_tasks()
    named = ((t.get_name(), getattr(t.get_coro(), "__qualname__", "a coroutine")) for t in tasks)
    return sorted(f"asyncio task {name} ({work})" for name, work in named)


def busy_threads() -> list[str]:
    """Those that Python would wait for at exit, but for a pool's that await work."""
    frames = other_frames()
    return [
        f"thread {thread.name}"
        for thread in threading.enumerate()
        if not thread.daemon and thread is not threading.main_thread()
        if (frame := frames.get(thread.ident or 0))
        and (frame.f_globals.get("__name__"), frame.f_code.co_name) != _IDLE_WORKER
    ]


@dataclass
class Report:
    host_moment: str
    headline: str = ""
    kept: list[str] = field(default_factory=list)
    overview: Overview = field(default_factory=Overview)  # of those, and of those that wait
    restored: list[str] = field(default_factory=list)  # by --keep
    moved: dict[str, str] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)  # in RAM, to come back as themselves
    stale: list[str] = field(default_factory=list)
    stale_since: dict[str, str] = field(default_factory=dict)  # the moment of each
    released: dict[str, str] = field(default_factory=dict)
    lost_parts: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # as Fate.lost
    keepable: list[str] = field(default_factory=list)  # of those, the ones that --keep would keep
    emptied: dict[str, str] = field(default_factory=dict)  # in modules, to be filled again
    left: dict[str, str] = field(default_factory=dict)  # libraries and variables that lack a part
    went_back: list[str] = field(default_factory=list)  # those libraries
    closed: list[str] = field(default_factory=list)  # widgets and other comms
    ended: list[str] = field(default_factory=list)
    imported_last: list[str] = field(default_factory=list)
    adapters_off: dict[str, str] = field(default_factory=dict)
    copied: int = 0
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, plan: Plan, host_moment: str, *, with_overview: bool = True) -> "Report":
        ended = [*_background_tasks(), *busy_threads()]
        report = cls(host_moment, ended=ended, adapters_off=adapters.off())
        if not plan.has_compared_libraries:
            report.notes.append(_NOT_COMPARED)
        losses: dict[str, list[Loss]] = {}  # of what has no label, by scope
        on_device: list[str] = []
        values: dict[str, object] = {}
        for root, fate in plan.each():
            for scope, name in root.keys:
                label = plan.scopes[scope].label(name)
                if label is None:
                    if fate.released:
                        losses.setdefault(scope, []).append(Loss(name, root.value, fate.released))
                    continue
                if fate.omission and not fate.released:
                    report.left[label] = f"{fate.omission}, which its own pickling leaves out"
                if fate.lost and not fate.released:
                    report.lost_parts[label] = fate.lost
                    report.keepable += [label] * (fate.keepable and scope == NOTEBOOK)
                if fate.released:
                    report.released[label] = fate.released
                    if fate.keepable and scope == NOTEBOOK:
                        report.keepable.append(label)
                elif fate.stale:
                    report.stale.append(label)
                    report.stale_since[label] = fate.stale
                elif fate.stays_on_device and fate.last and scope != NOTEBOOK:
                    on_device.append(label)
                elif fate.keep and type(root.value) is Waiting:
                    report.moved[label] = f"to {MOVED_TO}"
                    report.waiting.append(label)
                elif fate.keep:
                    report.restored.append(label)
                elif fate.moved_to:
                    report.moved[label] = f"to {fate.moved_to}"
                    if fate.moved_to == MOVED_TO:
                        report.waiting.append(label)
                        values[label] = root.value
                elif scope == NOTEBOOK and not label.endswith("__"):  # tools add such names
                    report.kept.append(label)
                    values[label] = root.value
                    if recipe_of(root.value):
                        report.waiting.append(label)
        report.kept.sort()
        if with_overview:
            report.overview = survey(values, plan)
        report.emptied = plan.emptied
        report.left |= plan.left
        report.went_back = list(plan.left)
        if on_device:
            report.notes.append(f"Put back where their module made them: {', '.join(on_device)}.")
        for name, holder in plan.scopes.items():
            if isinstance(holder, StateScope) and name in losses:
                described = holder.provider.describe(losses[name])
                report.problems += described.problems
                report.closed += described.closed
        report.imported_last = sorted(set(map(adapters.package_of, plan.imported_last)))
        return report

    def release(self, label: str, reason: str) -> None:
        for names in (self.kept, self.restored, self.waiting, self.stale, self.keepable):
            if label in names:
                names.remove(label)
        self.overview.drop(label)
        self.lost_parts.pop(label, None)
        self.moved.pop(label, None)
        self.stale_since.pop(label, None)
        self.released[label] = reason
