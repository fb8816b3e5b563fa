import threading

from tilewalk_jobs.broker import make_celery
from tilewalk_jobs.settings import Settings


def test_a_waiting_consumer_gets_a_message_without_polling(tmp_path, monkeypatch):
    monkeypatch.delattr("kombu.transport.virtual.base.sleep")
    celery = make_celery(Settings(data_dir=tmp_path))
    with celery.connection_for_read() as reader, celery.connection_for_write() as writer:
        reading, writing = reader.SimpleQueue("polling"), writer.SimpleQueue("polling")
        threading.Timer(0.05, writing.put, ["wake"]).start()
        assert reading.get(timeout=30).payload == "wake"
