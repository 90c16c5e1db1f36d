"""A home's mains, split by appliance: mains -> events -> features -> beam search -> watts."""
