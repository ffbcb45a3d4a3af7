"""What hardware and which processes are here."""
