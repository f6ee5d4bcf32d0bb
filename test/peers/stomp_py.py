"""Drives a broker with stomp.py, in each version, and prints what it saw."""
import queue
import sys

import stomp

host, port = sys.argv[1].split(":")


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.frames = queue.Queue()

    def on_message(self, frame):
        self.frames.put(frame)

    on_error = on_message


for version, kind in (("1.0", stomp.Connection10), ("1.1", stomp.Connection11), ("1.2", stomp.Connection12)):
    beats = {} if version == "1.0" else {"heartbeats": (1000, 1000)}
    connection, inbox = kind([(host, int(port))], auto_decode=False, **beats), Inbox()
    connection.set_listener("", inbox)
    connection.connect(wait=True)
    destination = "/queue/python" + version[-1]
    for body, finish in ((b"aborted", connection.abort), (b"a\x00\xff", connection.commit)):
        transaction = connection.begin()
        connection.send(destination, body, transaction=transaction, headers={"where": "line:7"})
        finish(transaction)
    connection.subscribe(destination, id="s", ack="client")
    frame = inbox.frames.get(timeout=30)

    def identity():
        return {"1.0": [frame.headers["message-id"]], "1.1": [frame.headers["message-id"], "s"], "1.2": [frame.headers.get("ack")]}[version]

    if version != "1.0":
        connection.nack(*identity())
        frame = inbox.frames.get(timeout=30)
    connection.ack(*identity())
    print(version, frame.body.hex(), frame.headers["where"], frame.headers["redelivered"])
    connection.disconnect()
