"""The client for models' endpoints."""

from qitos.models.credentials import Credentials
from qitos.models.faults import WrongAddress
from qitos.models.gate import LocalGate
from qitos.models.openai_compatible import OpenAICompatibleModel, warm_up

__all__ = ["Credentials", "LocalGate", "OpenAICompatibleModel", "WrongAddress", "warm_up"]
