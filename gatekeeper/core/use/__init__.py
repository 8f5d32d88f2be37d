"""Time: what queues have used, their budgets, run limits, and when a waiting request may start."""
