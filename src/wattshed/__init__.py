"""Smart-meter readings in, demand-response decisions out.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wattshed.appliances.live import LiveDisaggregator as LiveDisaggregator
    from wattshed.core.errors import InputError as InputError
    from wattshed.fhmm.model import FactorialHMM as FactorialHMM
    from wattshed.jobs.analyze import analyze as analyze
    from wattshed.jobs.backtest import backtest as backtest
    from wattshed.jobs.check import check as check
    from wattshed.jobs.convert import convert as convert
    from wattshed.jobs.demo import demo as demo
    from wattshed.jobs.disaggregate import disaggregate as disaggregate
    from wattshed.jobs.flexible import find_flexible as find_flexible
    from wattshed.jobs.forecast import forecast as forecast
    from wattshed.jobs.learn import learn as learn
    from wattshed.jobs.learn import rename as rename
    from wattshed.jobs.plan import plan as plan
    from wattshed.jobs.score import score as score
    from wattshed.jobs.segment import assign as assign
    from wattshed.jobs.segment import segment as segment
    from wattshed.jobs.segment import update as update
    from wattshed.jobs.settle import settle as settle
    from wattshed.jobs.simulate import simulate as simulate
    from wattshed.kmeans.estimators import BatchKMeans as BatchKMeans
    from wattshed.kmeans.estimators import OnlineKMeans as OnlineKMeans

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
