package gateway_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pion/dtls/v3"
	dtlsnet "github.com/pion/dtls/v3/pkg/net"

	"weir/broker/mqttsn/datagram"
	"weir/broker/mqttsn/packet"
	"weir/broker/transport"
	. "weir/test/harness"
	"weir/test/rig"
)

var pumpKey = []byte("0123456789abcdef")

// secureSite is a sensorSite with a DTLS listener too, where "pump" and "valve" have pumpKey.
type secureSite struct {
	sensorSite
	dtls, keys string
}

// startSecureSite is startSensorSite, with more configuration for the DTLS listener.
func startSecureSite(t *testing.T, config, listener string) secureSite {
	t.Helper()
	address, keys := rig.FreeAddress(), filepath.Join(t.TempDir(), "sensors.psk")
	Check(t, os.WriteFile(keys, fmt.Appendf(nil, "pump:%x\nvalve:%[1]x\n", pumpKey), 0o600))
	return secureSite{startSensorSite(t, fmt.Sprintf("%s\n[[listener]]\nurl = \"mqttsns://%s\"\npsk_file = %q\n%s", config, address, keys, listener)), address, keys}
}

func withKey(identity string, key []byte) []dtls.ClientOption {
	return []dtls.ClientOption{
		dtls.WithPSKIdentityHint([]byte(identity)), dtls.WithPSK(func([]byte) ([]byte, error) { return key, nil }),
		dtls.WithCipherSuites(dtls.TLS_PSK_WITH_AES_128_CCM_8),
	}
}

// shake runs a handshake, as "pump" unless the options say otherwise.
func (g secureSite) shake(address string, options ...dtls.ClientOption) (*dtls.Conn, error) {
	conn := Must(net.Dial("udp", address))(g.t)
	g.t.Cleanup(func() { _ = conn.Close() })
	options = append(append(withKey("pump", pumpKey), dtls.WithFlightInterval(100*time.Millisecond)), options...)
	secure := Must(dtls.ClientWithOptions(dtlsnet.PacketConnFromConn(conn), conn.RemoteAddr(), options...))(g.t)
	defer time.AfterFunc(rig.Patience, func() { _ = conn.Close() }).Stop()
	return secure, secure.Handshake()
}

func (g secureSite) secureSensor(address string, options ...dtls.ClientOption) *Sensor {
	g.t.Helper()
	return NewSensor(g.t, Must(g.shake(address, options...))(g.t))
}

func (g secureSite) handshakes() string {
	s := g.Sensors()
	return fmt.Sprintf("%d, %d resumed, %d failed", s.Handshakes, s.ResumedHandshakes, s.FailedHandshakes)
}

// hungUp sees a sensor's association closed, perhaps after a DISCONNECT.
func hungUp(t *testing.T, s *Sensor) {
	t.Helper()
	start := time.Now()
	_ = s.SetReadDeadline(start.Add(rig.Patience))
	for buf := make([]byte, 100); ; {
		if _, err := s.Read(buf); err != nil {
			Equal(t, "it timed out", time.Since(start) >= rig.Patience, false)
			return
		}
	}
}

func TestEachPreSharedKeySuite(t *testing.T) {
	t.Parallel()
	g := startSecureSite(t, unhurried, "")
	for _, suite := range []dtls.CipherSuiteID{
		dtls.TLS_PSK_WITH_AES_128_CCM_8, dtls.TLS_PSK_WITH_AES_256_CCM_8, dtls.TLS_PSK_WITH_AES_128_CCM, dtls.TLS_PSK_WITH_AES_128_GCM_SHA256,
	} {
		g.secureSensor(g.dtls, dtls.WithCipherSuites(suite)).Connect("s", true).Quiet()
	}
	g.secureSensor(g.dtls, dtls.WithMTU(100), dtls.WithSupportedProtocols(strings.Repeat("long", 50))).Connect("fragmented", true)

	for want, options := range map[string][]dtls.ClientOption{
		`the key of \"pump\" is wrong`:       withKey("pump", []byte("wrong")),
		`the identity \"nobody\" has no key`: withKey("nobody", pumpKey),
		"it offers no AES-CCM or AES-GCM":    {dtls.WithCipherSuites(dtls.TLS_PSK_WITH_AES_128_CBC_SHA256)},
	} {
		Eventually(t, "the log says: "+want, func() bool { // it has a line a second at most
			_, err := g.shake(g.dtls, options...)
			Equal(t, "the handshake was refused", strings.Contains(fmt.Sprint(err), "Alert Fatal"), true)
			return strings.Contains(g.Log.String(), want)
		})
	}
}

func TestSensorsWithCertificates(t *testing.T) {
	t.Parallel()
	pki := Must(rig.NewPKI(t.TempDir()))(t)
	g := startSecureSite(t, unhurried, fmt.Sprintf("cert_file = %q\nkey_file = %q\nclient_ca_file = %q\ncrl_file = %q", pki.ServerCert, pki.ServerKey, pki.CA, pki.CRL))
	server, config := Must(transport.ParseEndpoint("mqttsns://"+g.dtls))(t), Must(pki.Client())(t)
	s := NewSensor(t, Must(datagram.Dialer{TLS: config}.Dial(t.Context(), server))(t)).Connect("s", true)
	g.secureSensor(g.dtls).Connect("keyed", true)

	stranger := Must(Must(rig.NewPKI(t.TempDir()))(t).Client())(t)
	for name, bad := range map[string]*tls.Config{
		"no certificate": {RootCAs: config.RootCAs}, "another CA's": {RootCAs: config.RootCAs, Certificates: stranger.Certificates}, "another server's": stranger,
	} {
		_, err := datagram.Dialer{TLS: bad}.Dial(t.Context(), server)
		Equal(t, name+" was refused", err != nil, true)
	}
	s.Quiet()
	Must(pki.Authority.Revoke("client"))(t)
	Check(t, g.Reload())
	hungUp(t, s)
	Eventually(t, "the revoked sensor has gone", func() bool { return g.state("s") == "" })
	_, err := datagram.Dialer{TLS: config}.Dial(t.Context(), server)
	Equal(t, "a revoked certificate was refused", err != nil, true)
	Equal(t, "another sensor", g.state("keyed"), "connected")
}

func TestAConnectionIDSurvivesAChangeOfPort(t *testing.T) {
	t.Parallel()
	for name, generator := range map[string]func() []byte{"one way": dtls.OnlySendCIDGenerator(), "both ways": dtls.RandomCIDGenerator(4)} {
		g := startSecureSite(t, unhurried+"prove_addresses = true", "")
		relay, office := startRelay(t, g.dtls), g.office("office")
		s := g.secureSensor(relay.Address, dtls.WithConnectionIDGenerator(generator)).Connect("s", true)
		id, large := s.Subscribe("down", 1), strings.Repeat("x", 1000)
		var replayed []byte
		relay.Judge(func(up bool, datagram []byte) rig.Fate {
			if up {
				replayed = datagram
			}
			return rig.Pass
		})
		s.Sleep(600)
		relay.Judge(nil)
		office.Publish(Text("down", 1, large))
		Check(t, relay.Move("127.0.0.1"))
		s.Wake("s")
		s.Take(id, large)
		s.Next(packet.Pingresp)

		// A copy of a record, sent from elsewhere, moves nothing.
		remote := g.Status().Clients[1].Remote
		Must(DialSensor(t, g.dtls).Write(replayed))(t)
		Eventually(t, "the copy is dropped", func() bool { return g.dropped("repeated") > 0 })
		Equal(t, "address", g.Status().Clients[1].Remote, remote)

		// Another host has to show that it listens.
		office.Publish(Text("down", 1, large))
		Check(t, relay.Move("127.0.0.2"))
		s.Wake("s")
		s.Learn("$probe")
		s.Take(id, large)
		Equal(t, name+": handshakes", g.handshakes(), "1, 0 resumed, 0 failed")
	}
}

// oneSession is a client's memory of its last session.
type oneSession struct {
	sync.Mutex
	dtls.Session
}

func (o *oneSession) Set(_ []byte, s dtls.Session) error {
	o.Lock()
	defer o.Unlock()
	o.Session = s
	return nil
}

func (o *oneSession) Get([]byte) (dtls.Session, error) {
	o.Lock()
	defer o.Unlock()
	return o.Session, nil
}

func (o *oneSession) Del(key []byte) error { return o.Set(key, dtls.Session{}) }

func TestASleeperResumesItsSessionOnEachWake(t *testing.T) {
	t.Parallel()
	g := startSecureSite(t, unhurried, "")
	office, store := g.office("office").Subscribe("lost", 1), dtls.WithSessionStore(&oneSession{})
	s := g.secureSensor(g.dtls, store).ConnectWithWill(Hello("s", true), "lost", "s")
	id := s.Subscribe("down", 1)
	s.Sleep(600)
	for range 2 {
		Check(t, s.Close())
		office.Publish(Text("down", 1, "x"))
		s = g.secureSensor(g.dtls, store)
		s.Wake("s")
		s.Take(id, "x")
		s.Next(packet.Pingresp)
	}
	Equal(t, "handshakes", g.handshakes(), "3, 2 resumed, 0 failed")

	other := g.secureSensor(g.dtls, withKey("valve", pumpKey)...)
	other.Wake("s")
	other.Next(packet.Disconnect)
	office.Quiet()
	Check(t, s.Connect("s", false).Close()) // an active sensor that hangs up is lost
	office.Take("s")
}

func TestASensorThatResetsAndReusesItsPortGetsInAgain(t *testing.T) {
	t.Parallel()
	for _, options := range [][]dtls.ClientOption{nil, {dtls.WithConnectionIDGenerator(dtls.OnlySendCIDGenerator())}} {
		g := startSecureSite(t, unhurried, "")
		relay, office := startRelay(t, g.dtls), g.office("office").Subscribe("lost", 1)
		old := g.secureSensor(relay.Address, options...).ConnectWithWill(Hello("s", true), "lost", "s")
		_, err := g.shake(relay.Address, append(options, withKey("pump", []byte("wrong"))...)...)
		Equal(t, "a wrong key was refused", err != nil, true)
		old.Connect("s", false) // which passes over any stray datagram of that handshake

		g.secureSensor(relay.Address, options...).Connect("s", true).Quiet()
		before := g.dropped("undecryptable")
		old.Send(packet.Packet{Type: packet.Pingreq})
		Eventually(t, "the old association has gone", func() bool { return g.dropped("undecryptable") > before })
		office.Quiet()
	}
}

func TestAHandshakeSurvivesTheLossOfEachFlight(t *testing.T) {
	t.Parallel()
	g := startSecureSite(t, unhurried, "")
	store := dtls.WithSessionStore(&oneSession{})
	for name, options := range map[string][]dtls.ClientOption{
		"full": nil, "resumed": {store}, "with an ID": {dtls.WithConnectionIDGenerator(dtls.RandomCIDGenerator(4))},
	} {
		g.secureSensor(g.dtls, options...).Connect("s", true)
		relay := startRelay(t, g.dtls)
		relay.LoseEachFlightOnce()
		g.secureSensor(relay.Address, options...).Connect(name, true).Quiet()
	}
	Equal(t, "handshakes", g.handshakes(), "6, 1 resumed, 0 failed")
}

func TestAHandshakeSurvivesCopiesAndReordering(t *testing.T) {
	t.Parallel()
	g := startSecureSite(t, unhurried, "")
	for i, fate := range []rig.Fate{rig.Repeat, rig.Delay} {
		relay := startRelay(t, g.dtls)
		relay.Judge(func(bool, []byte) rig.Fate { return fate })
		s := g.secureSensor(relay.Address, dtls.WithMTU(60)).Connect(fmt.Sprint(i), true)
		s.Publish(s.Message(s.Register("up"), 2, "x"))
	}
	Equal(t, "handshakes", g.handshakes(), "2, 0 resumed, 0 failed")
}

func TestKeysAreReloadedAndNameTheUser(t *testing.T) {
	t.Parallel()
	acl := filepath.Join(t.TempDir(), "acl")
	Check(t, os.WriteFile(acl, []byte("topic readwrite #\npattern readwrite plant/%u/#\n"), 0o600))
	g := startSecureSite(t, unhurried+fmt.Sprintf("qos_minus_one = true\npredefined = [{ id = 1, topic = \"plant/pump/a\" }, { id = 2, topic = \"plant/valve/a\" }]\n[auth]\nacl_file = %q", acl), "")
	office, store := g.office("office").Subscribe("plant/#", 1), dtls.WithSessionStore(&oneSession{})
	unconnected := g.secureSensor(g.dtls)
	for _, id := range []uint16{2, 1} {
		unconnected.Send(named(packet.Predefined, unconnected.Message(id, -1, fmt.Sprint(id))))
	}
	office.Take("1")

	pump, valve := g.secureSensor(g.dtls, store).Connect("p", false), g.secureSensor(g.dtls, withKey("valve", pumpKey)...).Connect("v", false)
	pump.Publish(pump.Message(pump.Register("plant/pump/rpm"), 1, "mine"))
	Equal(t, "another's topic", pump.Ask(pump.Message(pump.Register("plant/valve/rpm"), 1, "x"), packet.Puback).Code, packet.NotSupported)
	office.Take("mine")
	Equal(t, "another's session", g.secureSensor(g.dtls).Ask(Hello("v", false), packet.Connack).Code, packet.NotSupported)
	sleeper := g.secureSensor(g.dtls).Connect("sleeper", true)
	sleeper.Sleep(600)
	Check(t, sleeper.Close())

	newKey := bytes.ToUpper(pumpKey)
	Check(t, os.WriteFile(g.keys, fmt.Appendf(nil, "pump:%x\nvalve:%x\nmeter:%[1]x\n", newKey, pumpKey), 0o600))
	Check(t, g.Reload())
	hungUp(t, pump)
	Eventually(t, "those with the old key have gone", func() bool { return g.state("p")+g.state("sleeper") == "" })
	valve.Quiet()
	_, err := g.shake(g.dtls, store)
	Equal(t, "the old session was refused", err != nil, true)
	g.secureSensor(g.dtls, withKey("pump", newKey)...).Connect("p", false)
	g.secureSensor(g.dtls, withKey("meter", newKey)...).Connect("m", false)
}
