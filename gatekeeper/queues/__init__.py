"""QuotaQueues, autoscaler ceilings and pod annotations, translated into the core's terms."""
