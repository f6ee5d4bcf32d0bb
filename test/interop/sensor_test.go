//go:build interop

package interop_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

func TestScapyAndOpenSSLReachASubscriberAndCrossABridge(t *testing.T) {
	t.Parallel()
	const key = "000102030405060708090a0b0c0d0e0f"
	dir, upstream := t.TempDir(), startMosquitto(t, "")
	pki, keys, session := Must(rig.NewPKI(dir))(t), filepath.Join(dir, "sensors.psk"), filepath.Join(dir, "session")
	Check(t, os.WriteFile(keys, []byte("pump:"+key), 0o600))
	rsaCert, rsaKey := filepath.Join(dir, "rsa.pem"), filepath.Join(dir, "rsa.key")
	Check(t, exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rsa", "-out", rsaCert, "-keyout", rsaKey).Run())
	plain, secure, rsa := rig.FreeAddress(), rig.FreeAddress(), rig.FreeAddress()
	p := startWeir(t, `[mqttsn]
qos_minus_one = true
retry_interval = "2m"
predefined = [{ id = 1, topic = "plant/fixed" }]
[[listener]]
url = "mqttsn://%s"
[[listener]]
url = "mqttsns://%s"
psk_file = %q
cert_file = %q
key_file = %q
client_ca_file = %q
[[listener]]
url = "mqttsns://%s"
cert_file = %q
key_file = %q
[[bridge]]
name = "dc"
servers = [%q]
[[bridge.out]]
filter = "plant/#"`, plain, secure, keys, pki.ServerCert, pki.ServerKey, pki.CA, rsa, rsaCert, rsaKey, upstream.URL())
	local := Connect(t, p.Address, wire.V5, "local").Subscribe("plant/#", 1)
	remote := Connect(t, upstream.Address, wire.V311, "remote").Subscribe("plant/#", 1)
	local.Publish(wire.Message{Topic: "config/rate", QoS: 2, Retain: true, Payload: []byte("60")})

	// Through the relay every peer has the same port, as a sensor that is reset does.
	relay := Must(rig.NewRelay(secure))(t)
	defer relay.Close()
	withKey, relayed := secure+" -psk_identity pump -psk "+key, relay.Address+" -psk_identity pump -psk "+key
	withCert := fmt.Sprintf("%s -verify_return_error -CAfile %s -cert %s -key %s", secure, pki.CA, pki.ClientCert, pki.ClientKey)
	peers := []string{
		plain, withKey, withKey + " -mtu 256", relayed, relayed,
		withKey + " -cipher PSK-AES128-CCM8 -sess_out " + session, withKey + " -cipher PSK-AES128-CCM8 -sess_in " + session,
		withKey + " -cipher PSK-AES256-CCM8", withKey + " -cipher PSK-AES128-CCM", withKey + " -cipher PSK-AES128-GCM-SHA256",
		withCert, withCert + " -cipher ECDHE-ECDSA-AES128-CCM8", withCert + " -cipher ECDHE-ECDSA-AES128-CCM", withCert + " -cipher ECDHE-ECDSA-AES128-GCM-SHA256",
		rsa + " -cipher ECDHE-RSA-AES128-GCM-SHA256", rsa + " -cipher ECDHE-RSA-AES256-GCM-SHA384",
	}
	for i, peer := range peers {
		relay.LoseEachFlightOnce()
		args := append([]string{"../peers/sensor.py", fmt.Sprint("s", i)}, strings.Fields(peer)...)
		if out, err := exec.CommandContext(t.Context(), "/usr/bin/python3", args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", peer, err, out)
		}
	}
	want := map[string]string{"plant/fixed": strings.Repeat("-1", len(peers))}
	for i := range peers {
		want[fmt.Sprintf("plant/s%d/temp", i)], want[fmt.Sprintf("plant/s%d/will", i)] = "012", "lost"
	}
	for name, subscriber := range map[string]*Peer{"local": local, "remote": remote} {
		got := map[string]string{}
		for range 5 * len(peers) {
			m := subscriber.Message()
			if got[m.Topic] += string(m.Payload); m.QoS > 0 {
				subscriber.Ack(wire.Puback, m.ID)
			}
		}
		Equal(t, name, got, want)
	}
	status := Must(p.Status())(t).MQTTSN
	Equal(t, "handshakes, and those resumed", []uint64{status.Handshakes, status.ResumedHandshakes}, []uint64{uint64(len(peers)) - 1, 1})
}
