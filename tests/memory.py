import tracemalloc


def peak_to_first(pipeline):
    """The most bytes that Python holds while a pipeline makes its first item."""
    tracemalloc.start()
    try:
        next(iter(pipeline))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
