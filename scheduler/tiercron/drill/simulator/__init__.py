"""A simulated provider whose failures can be scripted. It never calls anything itself."""

from tiercron.drill.simulator.batches import BatchScript
from tiercron.drill.simulator.bill import Rates
from tiercron.drill.simulator.conversation import Conversation
from tiercron.drill.simulator.exchange import Notification, Received, Response
from tiercron.drill.simulator.script import ANSWER, Simulator

__all__ = [
    "ANSWER",
    "BatchScript",
    "Conversation",
    "Notification",
    "Rates",
    "Received",
    "Response",
    "Simulator",
]
