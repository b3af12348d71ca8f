"""An operator's plans.

Keeping one costs nearly as much as making it, in cold memory and in garbage collection. So only keys that come twice
stay for long.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from ..core.budget import Budget
from ..steps.late_scalars import Arguments, guards_hold
from ..steps.plan import MOST_CACHED_BYTES, Plan

_KEY_BYTES = 1000
_MOST_ON_TRIAL = 4
_MOST_REMEMBERED = 8192


class PlanCache:
    def __init__(self, make_plan: Callable[[Arguments], Plan]) -> None:
        self._make_plan = make_plan
        self._kept: dict[Hashable, list[Plan]] = {}
        self._on_trial: OrderedDict[Hashable, list[Plan]] = OrderedDict()
        self._seen: set[int] = set()

    def find(self, key: Hashable, arguments: Arguments) -> Plan:
        """The plan with that key whose guards hold for the arguments, which is made if there is none."""
        if (plans := self._kept.get(key)) is None:
            plans = self._admit(key)
        for plan in plans:
            if guards_hold(plan.guards, arguments):
                return plan
        plans.append(plan := self._make_plan(arguments))
        _budget.charge((self, key), plan.host_bytes)
        return plan

    def _admit(self, key: Hashable) -> list[Plan]:
        if (digest := hash(key)) in self._seen:
            _budget.charge((self, key), _KEY_BYTES)  # which stays even if the call is refused
            return self._kept.setdefault(key, self._on_trial.pop(key, []))
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add(digest)
        plans = self._on_trial[key] = []
        if len(self._on_trial) > _MOST_ON_TRIAL:
            _budget.refund((self, self._on_trial.popitem(last=False)[0]))
        return plans

    def forget(self, key: Hashable) -> None:
        self._kept.pop(key, None)
        self._on_trial.pop(key, None)


_budget = Budget(MOST_CACHED_BYTES, lambda entry: PlanCache.forget(*entry))
