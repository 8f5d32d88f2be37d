"""Queues and flavors, read from QuotaQueue and QuotaFlavor objects."""
