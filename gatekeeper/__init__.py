"""Queue quotas for Kubernetes, enforced with a scheduling gate."""

__version__ = "0.2.0"
