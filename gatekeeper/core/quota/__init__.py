"""The queues, their flavors, and the amounts that are charged to each queue."""
