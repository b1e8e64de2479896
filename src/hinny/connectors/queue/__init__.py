"""Message queues: JMS brokers over STOMP, and RabbitMQ over AMQP or STOMP."""

from hinny.connectors.queue.broker import Broker
from hinny.connectors.queue.consumer import Consumer
from hinny.connectors.queue.message import Message
from hinny.connectors.queue.sinks import dead_letters, publish

__all__ = ["Broker", "Consumer", "Message", "dead_letters", "publish"]
