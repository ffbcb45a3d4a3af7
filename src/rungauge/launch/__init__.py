"""How the job was started: its launcher, its ranks and its command line."""
