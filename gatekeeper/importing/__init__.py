"""Other systems' quotas as QuotaQueues and QuotaFlavors. Each system's reader adds to one `Plan`."""
