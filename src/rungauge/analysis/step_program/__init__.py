"""A run's steps with the waiting taken out: what each rank computes, and what it sends when."""
