"""Native call stacks and counters, sampled by the kernel and unwound here."""
