"""Real autoscalers, whose kwok providers make Node objects in place of machines. Each test counts what they buy."""
