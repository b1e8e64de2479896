import io

from hinny import formats
from hinny.model.source import Loading


def chunks(data, format="csv", loading=None, **options):
    stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
    return list(formats.reader(format, **options).chunks(stream, f"tx.{format}", loading))


def outcomes(data, format="csv", **options):
    """The line, payload and error of each record."""
    return [
        (chunk.lines[at], payload, chunk.errors.get(at))
        for chunk in chunks(data, format, **options)
        for at, payload in enumerate(chunk.payloads())
    ]


def records(data, format="csv", **options):
    """The payloads of a file in which no record fails."""
    found = outcomes(data, format, **options)
    assert [error for _, _, error in found if error] == []
    return [payload for _, payload, _ in found]


def passed_over(data, format="csv", **options):
    """The line, kind and text of each line that is no record."""
    chunks(data, format, loading := Loading(), **options)
    return [each[1:] for each in loading.passed_over]


def written(payloads, format="csv", **options):
    stream = io.BytesIO()
    writer = formats.writer(format, **options)
    writer.start(stream)
    try:
        for payload in payloads:
            writer.write(payload)
        writer.finish()
    finally:
        writer.close()
    return stream.getvalue()
