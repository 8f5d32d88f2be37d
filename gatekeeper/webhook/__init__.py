"""The admission webhook: it adds the gate and does no quota sums. Every replica serves it."""
