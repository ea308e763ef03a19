"""Sending a carry: exchange, decision and delivery, again if need be, until it works or cannot."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from afresh.carry import modules, standby
from afresh.carry.decision import decide
from afresh.carry.delivery import DiedLoading, OnProgress, deliver
from afresh.carry.exchange import compared
from afresh.carry.messages import Setback
from afresh.carry.namespace import Namespace
from afresh.carry.orders import Orders
from afresh.carry.plan import Plan
from afresh.pickling.file_guard import FileChangeError
from afresh.pickling.hooks import has_unknown_hooks
from afresh.pickling.walker import no_collections
from afresh.plugins import adapters
from afresh.process import tracing
from afresh.process.link import Helper, UnexpectedMessage
from afresh.process.loop import loop

UNCLEAN_ATTEMPTS = 6  # after which the helper may be unclean, and the old host stays
DEATHS = 3
MISHAPS_FORGIVEN = 2  # they may be chance, so they cost no variable

# Looks at a plan before it is delivered. It returns None to accept it, or new orders to start over.
Reviewer = Callable[[Plan, Orders], Orders | None]


class CarryError(Exception):
    """The helper could not be brought up to date. The sender is as it was."""


class NoRoomError(CarryError):
    """Something has run out, so leaving values behind would not help."""

    def __init__(self, error: OSError) -> None:
        super().__init__(f"a new context could not be made ({error.strerror or error})")


@dataclass(frozen=True)
class Carried:
    link: Helper
    plan: Plan
    orders: Orders  # as they were in the end


class Setbacks:
    """Revises the orders after each setback, so that the next attempt gets further."""

    def __init__(self, *, force: bool) -> None:
        self.force = force
        self.unclean = self.deaths = self.mishaps = 0

    def revise(self, orders: Orders, plan: Plan | None, setback: Setback) -> Orders:
        """Raises CarryError if no revision would help. There is no plan if it came before one."""
        if setback.may_be_chance and self.force and self.mishaps < MISHAPS_FORGIVEN:
            self.mishaps += 1
            return orders
        if setback.last_places and not orders.last_places:
            return replace(orders, last_places=setback.last_places)
        if not orders.strangers.issuperset(setback.strangers):
            return replace(orders, strangers=orders.strangers.union(setback.strangers))
        if setback.error is None:
            return self._load_later(orders, plan, setback)
        if plan is None or not setback.root:
            return self._distrust_host(orders, setback.error)
        if setback.refusal:
            return _spare_files(orders, plan, setback.root, setback.refusal)
        return self._get_past(orders, plan, setback.root, setback.error)

    def _load_later(self, orders: Orders, plan: Plan | None, setback: Setback) -> Orders:
        package = setback.module and adapters.package_of(setback.module)
        if package and package not in modules.late_packages:
            modules.late_packages.add(package)  # learnt for good, so it costs no attempt
        else:
            self.unclean += 1
        keys = plan.roots[setback.root].keys if plan and setback.root else []
        stay_clean = self.unclean < UNCLEAN_ATTEMPTS
        return replace(orders, stay_clean=stay_clean, last=orders.last.union(keys))

    def _distrust_host(self, orders: Orders, error: str) -> Orders:
        """Once may be chance. After that, the host's own objects may be what is wrong."""
        self.deaths += 1
        obstacle = f"the new context failed: {error}"
        if self.deaths >= DEATHS:
            raise CarryError(obstacle)
        return replace(self._override(orders, obstacle), trust_host=self.deaths == 1)

    def _get_past(self, orders: Orders, plan: Plan, root: int, error: str) -> Orders:
        keys = plan.roots[root].keys
        unhooked = plan.fates[root].unhooked
        if not (orders.by_hooks.issuperset(unhooked) or plan.fates[root].is_librarys):
            return replace(orders, by_hooks=orders.by_hooks | unhooked)
        may_hold_a_postponed = orders.postponed and orders.postponed.isdisjoint(keys)
        if may_hold_a_postponed or (
            root in plan.manifest.first and plan.may_need_what_follows(root)
        ):
            return replace(orders, postponed=orders.postponed.union(keys))
        if hooked := plan.hooked_classes_of_modules(root):
            # Such a hook may look its object up in its module, as if that had been imported.
            return replace(orders, unhooked=orders.unhooked | hooked)
        failure = f"could not be loaded in the new context ({error})"
        if label := plan.label_of(root):
            orders = self._override(orders, f"{label} {failure}")
        return orders.dropping(keys, f"it {failure}")

    def _override(self, orders: Orders, obstacle: str) -> Orders:
        if not self.force:
            raise CarryError(obstacle)
        return replace(orders, overridden=(*orders.overridden, obstacle))


def _spare_files(orders: Orders, plan: Plan, root: int, refusal: FileChangeError) -> Orders:
    """Objects whose hooks would change a file go by their attributes, or not at all."""
    if hooked := plan.fates[root].hooked:
        unknown = set(filter(has_unknown_hooks, hooked))
        return replace(orders, unhooked=orders.unhooked | refusal.culprits(unknown or hooked))
    return orders.dropping(plan.roots[root].keys, f"loading it would {refusal.change}")


def _death(link: Helper, error: Exception) -> Setback:
    ending = link.end()
    root = error.root if isinstance(error, DiedLoading) else None
    return Setback(f"its process {ending}", root=root, may_be_chance=ending.was_killed)


def _may_be_the_parents_fault(setback: Setback) -> bool:
    """An error that is about no value in particular."""
    is_about_twins = setback.strangers or setback.last_places
    return setback.error is not None and not is_about_twins and not setback.root


@contextlib.contextmanager
def _attempt(open_link: Callable[[], Helper]) -> Iterator[tuple[Helper, contextlib.ExitStack]]:
    """A new helper, and a stack for what is to be let go of. No interrupt cuts their end short."""
    try:
        link = open_link()
    except OSError as error:
        raise NoRoomError(error) from None
    held = contextlib.ExitStack()
    try:
        yield link, held
    finally:
        with loop.interrupts(allowed=False), held:
            link.end()


@contextlib.contextmanager
def carried(
    namespace: Namespace,
    orders: Orders,
    *,
    force: bool = False,
    review: Reviewer = lambda plan, orders: None,
    progress: OnProgress = lambda sent, total: None,
    open_link: Callable[[], Helper] = standby.revive,
) -> Iterator[Carried]:
    """Yields once a helper has loaded everything, and ends that helper afterwards.

    `force` leaves out what cannot be loaded.
    """
    setbacks = Setbacks(force=force)
    while True:
        with tracing.paused(), _attempt(open_link) as (link, held):
            plan = None
            try:
                with no_collections():
                    plan = decide(held.enter_context(compared(namespace, link, orders)), orders)
                held.callback(plan.forget)
                if revised := review(plan, orders):
                    orders = revised
                    continue
                deliver(plan, link, progress)
            except UnexpectedMessage as surprise:
                setback = surprise.message
            except (EOFError, ConnectionError) as error:
                setback = _death(link, error)
            except OSError as error:
                raise NoRoomError(error) from None
            except MemoryError:
                raise CarryError("there is not enough memory") from None
            else:
                yield Carried(link, plan, orders)
                return
            if isinstance(link, standby.FromStandby) and _may_be_the_parents_fault(setback):
                standby.dismiss()
            else:
                orders = setbacks.revise(orders, plan, setback)
