"""Makes runs from other tools' files. Each reader fills a `Trace`, and `storing` does the rest."""
