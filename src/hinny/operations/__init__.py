"""What the command and the console both offer. It is also their only way to the store."""

from hinny.store.copying import copy_home
from hinny.store.history import RecordHistory
from hinny.store.home import Home, Instance
from hinny.store.homes import Location, locate, open_home
from hinny.store.log import InstanceLog

__all__ = ["Home", "Instance", "InstanceLog", "Location", "RecordHistory", "copy_home", "locate", "open_home"]
