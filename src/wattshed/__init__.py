"""Smart-meter readings in, demand-response decisions out.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wattshed.core.errors import InputError as InputError

_NAMES_BY_MODULE = {
    "appliances.live": ["LiveDisaggregator"],
    "core.errors": ["InputError"],
    "fhmm.model": ["FactorialHMM"],
    "kmeans.estimators": ["BatchKMeans", "OnlineKMeans"],
    "jobs.analyze": ["analyze"],
    "jobs.backtest": ["backtest"],
    "jobs.check": ["check"],
    "jobs.convert": ["convert"],
    "jobs.demo": ["demo"],
    "jobs.disaggregate": ["disaggregate"],
    "jobs.flexible": ["find_flexible"],
    "jobs.forecast": ["forecast"],
    "jobs.learn": ["learn", "rename"],
    "jobs.plan": ["plan"],
    "jobs.score": ["score"],
    "jobs.segment": ["assign", "segment", "update"],
    "jobs.settle": ["settle"],
    "jobs.simulate": ["simulate"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'wattshed' has no attribute {name!r}")
    return getattr(import_module(f"wattshed.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
