"""Published ways to train faster. Each works alone, and imports only the libraries it needs."""
