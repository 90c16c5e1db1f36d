"""ARIMA(p,d,q) on plain arrays, by exact maximum likelihood. NaN marks a missing value."""

from wattshed.arima.estimation import fewest_values, fit
from wattshed.arima.model import Arima, Order
from wattshed.arima.selection import select

__all__ = ["Arima", "Order", "fewest_values", "fit", "select"]
