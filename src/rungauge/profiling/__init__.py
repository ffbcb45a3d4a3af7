"""Records a job: starts it, watches it from outside, and stores what its probes write."""
