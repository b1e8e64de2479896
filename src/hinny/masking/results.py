"""A `Result` as it may be shown, and as it may be sent away."""

from dataclasses import replace

from hinny.masking.masker import Masker
from hinny.masking.text import MASK
from hinny.model.result import Result

NOT_SENT = "(The message is left out, since the job hides fields. `hinny show` has it.)"


def shown(result: Result) -> Result:
    """It reads no records: their values were taken out of the messages when those were stored."""
    masker = Masker(result.redact, [result.params])

    def sentence(text: str | None) -> str:
        return masker.text(text or "", short=False)

    return replace(
        result,
        params=masker.params(result.params),
        sources=list(map(sentence, result.sources)),
        # A line that is no record has no fields to go by.
        passed_over=[
            line._replace(file=sentence(line.file), text=MASK if result.redact else sentence(line.text))
            for line in result.passed_over
        ],
        reason=result.reason and sentence(result.reason),
        wait=result.wait and result.wait._replace(reason=sentence(result.wait.reason)),
        load_error=result.load_error and sentence(result.load_error),
        on_complete_error=result.on_complete_error and sentence(result.on_complete_error),
        errors=[replace(kind, message=masker.text(kind.message)) for kind in result.errors],
    )


def for_sending(result: Result) -> Result:
    """For mail and notices. A message may hold what a step computed from a hidden value, so it has none."""
    result = shown(result)
    if not result.redact:
        return result
    return replace(
        result,
        reason=result.reason and NOT_SENT,
        wait=result.wait and result.wait._replace(reason=NOT_SENT),
        load_error=result.load_error and NOT_SENT,
        on_complete_error=result.on_complete_error and NOT_SENT,
        errors=[replace(kind, message=NOT_SENT) for kind in result.errors],
    )
