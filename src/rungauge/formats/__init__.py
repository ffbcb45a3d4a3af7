"""Other tools' text formats that more than one command reads."""
