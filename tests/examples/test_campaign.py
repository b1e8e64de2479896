import signal

from tests.examples.copies import Copy


def test_each_subscriber_is_mailed_once_across_an_interruption(tmp_path, smtp, monkeypatch):
    monkeypatch.setenv("SMTP_URL", smtp.url)
    campaign = Copy("campaign", tmp_path)

    with campaign.start("run", "job.py", "--instance-id", "spring") as first:
        smtp.after_data = lambda _: first.send_signal(signal.SIGTERM) if len(smtp.envelopes) == 3 else None
        first.communicate(timeout=100)
    assert first.returncode == 4 and 3 <= len(smtp.envelopes) < 20

    assert campaign.run("--instance-id", "spring") == 3
    assert campaign.run("--instance-id", "spring") == 3 and campaign.run() == 2
    assert [message["To"] for message in smtp.messages] == [f"reader{n}@example.com" for n in range(1, 21)]
    assert "Dear Reader 20," in smtp.messages[-1].get_content()
    result = campaign.result()
    assert (result.loaded_records, result.filtered_records, result.failed_records) == (23, 2, 1)
