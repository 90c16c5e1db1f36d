"""ARIMA(p,d,q) on plain arrays, by exact maximum likelihood. NaN marks a missing value."""

from wattshed.arima.estimation import can_fit, fit
from wattshed.arima.model import Arima, Order
from wattshed.arima.selection import select

__all__ = ["Arima", "Order", "can_fit", "fit", "select"]
