"""Where all state lies: a home, a log for each instance, and leases. docs/store.md gives the format.

`Home`, `InstanceLog` and `Lease` are the interface, and `sqlite` and `postgresql` stand behind it.
"""
