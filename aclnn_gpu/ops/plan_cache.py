"""An operator's plans.

Keeping one costs nearly as much as making it, in cold memory and in garbage collection. So only keys that come twice
stay for long.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from ..steps.plan import Plan
from ..steps.words import Arguments

_MOST_KEPT = 256
_MOST_ON_TRIAL = 4
_MOST_REMEMBERED = 8192


class PlanCache:
    def __init__(self, make_plan: Callable[[Arguments], Plan]) -> None:
        self._make_plan = make_plan
        self._kept: OrderedDict[Hashable, list[Plan]] = OrderedDict()
        self._on_trial: OrderedDict[Hashable, list[Plan]] = OrderedDict()
        self._seen: set[int] = set()

    def find(self, key: Hashable, arguments: Arguments) -> Plan:
        """Plans with one key differ in their guards."""
        if (plans := self._kept.get(key)) is None:
            plans = self._admit(key)
        for plan in plans:
            for ask, answer in plan.guards:
                if ask(arguments) != answer:
                    break
            else:
                return plan
        plans.append(plan := self._make_plan(arguments))
        return plan

    def _admit(self, key: Hashable) -> list[Plan]:
        if (digest := hash(key)) in self._seen:
            plans, home, most = self._on_trial.pop(key, []), self._kept, _MOST_KEPT
        else:
            plans, home, most = [], self._on_trial, _MOST_ON_TRIAL
            if len(self._seen) >= _MOST_REMEMBERED:
                self._seen.clear()
            self._seen.add(digest)
        home[key] = plans
        if len(home) > most:
            home.popitem(last=False)
        return plans
