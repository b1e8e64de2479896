from hinny.model.sink import SinkContext


def rows(*ids):
    return [{"id": str(id_)} for id_ in ids]


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def instance(id_="one", **fields):
    return SinkContext(job="nightly", instance_id=id_, step="write", **fields)


def run(sink, context, payloads):
    """Takes a sink through one pass, as the engine does."""
    opened = sink.open(context)
    try:
        outcomes = opened.write(payloads, ())
        opened.commit()
    except BaseException:
        opened.abort()
        raise
    return outcomes
