"""Work that passes once over a whole corpus, and the worker processes that it shares."""
