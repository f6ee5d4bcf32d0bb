"""A sensor made of scapy's MQTT-SN layer, on UDP or through OpenSSL's DTLS client.

Usage: sensor.py NAME HOST:PORT [S_CLIENT_ARGUMENT...]

It publishes under plant/NAME/, sleeps, takes its own messages on waking, and
ends with its will due.
"""
import socket
import subprocess
import sys

from scapy.contrib import mqttsn as sn

name, address, openssl = sys.argv[1].encode(), sys.argv[2], sys.argv[3:]
if openssl:
    # This kind of pair keeps the packets apart, so that each becomes one record.
    link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # Without -nbio, a repeated record leaves it waiting on the network.
    child = subprocess.Popen(["openssl", "s_client", "-dtls1_2", "-quiet", "-nbio", "-connect", address, *openssl], stdin=theirs, stdout=theirs)
    theirs.close()
else:
    host, port = address.rsplit(":", 1)
    link, child = socket.socket(type=socket.SOCK_DGRAM), None
    link.connect((host, int(port)))
link.settimeout(60)


def send(message):
    link.send(bytes(sn.MQTTSN() / message))


def expect(kind, **fields):
    got = sn.MQTTSN(link.recv(65535))
    assert got.type == (sn.MQTTSN() / kind()).type, f"wanted {kind.__name__}, and got {got!r}"
    for field, value in fields.items():
        assert getattr(got.payload, field) == value, f"wanted {field}={value!r} in {got!r}"
    return got.payload


def ask(message, kind, **fields):
    send(message)
    return expect(kind, **fields)


def run():
    prefix = b"plant/" + name + b"/"
    ask(sn.MQTTSNSearchGW(radius=1), sn.MQTTSNGwInfo, gw_id=1)
    ask(sn.MQTTSNConnect(will=1, cleansess=1, duration=600, client_id=name), sn.MQTTSNWillTopicReq)
    ask(sn.MQTTSNWillTopic(qos=sn.QOS_1, will_topic=prefix + b"old"), sn.MQTTSNWillMsgReq)
    ask(sn.MQTTSNWillMsg(will_msg=b"old"), sn.MQTTSNConnack, return_code=0)
    ask(sn.MQTTSNWillTopicUpd(qos=sn.QOS_1, will_topic=prefix + b"will"), sn.MQTTSNWillTopicResp, return_code=0)
    ask(sn.MQTTSNWillMsgUpd(will_msg=b"lost"), sn.MQTTSNWillMsgResp, return_code=0)

    tid = ask(sn.MQTTSNRegister(mid=1, topic_name=prefix + b"temp"), sn.MQTTSNRegack, mid=1, return_code=0).tid
    send(sn.MQTTSNPublish(qos=sn.QOS_NEG1, tid_type=sn.TID_PREDEF, tid=1, data=b"-1"))
    send(sn.MQTTSNPublish(qos=sn.QOS_0, tid=tid, data=b"0"))
    ask(sn.MQTTSNPublish(qos=sn.QOS_1, tid=tid, mid=2, data=b"1"), sn.MQTTSNPuback, tid=tid, mid=2, return_code=0)
    ask(sn.MQTTSNPublish(qos=sn.QOS_2, tid=tid, mid=3, data=b"2"), sn.MQTTSNPubrec, mid=3)
    ask(sn.MQTTSNPubrel(mid=3), sn.MQTTSNPubcomp, mid=3)

    # What it publishes to its own subscription in its sleep is kept for it.
    long = b"x" * 300
    ask(sn.MQTTSNSubscribe(qos=sn.QOS_2, mid=4, topic_name=b"+/" + name), sn.MQTTSNSuback, qos=sn.QOS_2, tid=0, mid=4, return_code=0)
    own = ask(sn.MQTTSNRegister(mid=5, topic_name=b"cmd/" + name), sn.MQTTSNRegack, return_code=0).tid
    ask(sn.MQTTSNDisconnect(duration=600), sn.MQTTSNDisconnect)
    ask(sn.MQTTSNPublish(qos=sn.QOS_1, tid=own, mid=6, data=long), sn.MQTTSNPuback, return_code=0)
    got = ask(sn.MQTTSNPingReq(client_id=name), sn.MQTTSNPublish, qos=sn.QOS_1, tid=own, data=long)
    ask(sn.MQTTSNPuback(tid=own, mid=got.mid), sn.MQTTSNPingResp)
    ask(sn.MQTTSNConnect(duration=600, client_id=name), sn.MQTTSNConnack, return_code=0)
    ask(sn.MQTTSNUnsubscribe(mid=7, topic_name=b"+/" + name), sn.MQTTSNUnsuback, mid=7)

    # A wildcard's topic is registered before its retained value comes.
    ask(sn.MQTTSNSubscribe(qos=sn.QOS_2, mid=8, topic_name=b"config/#"), sn.MQTTSNSuback, return_code=0)
    register = expect(sn.MQTTSNRegister, topic_name=b"config/rate")
    got = ask(sn.MQTTSNRegack(tid=register.tid, mid=register.mid), sn.MQTTSNPublish, qos=sn.QOS_2, retain=1, tid=register.tid, data=b"60")
    ask(sn.MQTTSNPubrec(mid=got.mid), sn.MQTTSNPubrel, mid=got.mid)
    send(sn.MQTTSNPubcomp(mid=got.mid))

    send(sn.MQTTSNEncaps(w_node_id=b"n1") / sn.MQTTSN() / sn.MQTTSNConnect(cleansess=1, duration=1, client_id=name + b"-node"))
    wrapped = link.recv(65535)
    assert wrapped == bytes(sn.MQTTSN() / sn.MQTTSNEncaps(w_node_id=b"n1") / sn.MQTTSN() / sn.MQTTSNConnack()), wrapped
    ask(sn.MQTTSNDisconnect(duration=1), sn.MQTTSNDisconnect)


try:
    run()
finally:
    if child:
        child.kill()
        child.wait()
