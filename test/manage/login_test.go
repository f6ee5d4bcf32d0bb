package manage_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"weir"
	"weir/broker/auth"
	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

func TestEveryPasswordFormatLogsIn(t *testing.T) {
	s := newSite(t)
	mixed := string(Must(os.ReadFile("testdata/passwd"))(t)) + "new:" + auth.Hash("new-secret", false) + "\n\n  portable : " + auth.Hash("portable-secret", true)
	s.write("passwd", "\ufeff"+strings.ReplaceAll(mixed, "\n", "\r\n")).configure(logins + byHand).start()
	for _, user := range []string{"one", "long-salt", "two", "two-one", "argon", "new", "portable"} {
		if user != "portable" { // which is slow to check
			Equal(t, user+" with a wrong password", s.greet("c", login(user, "wrong")), wire.NotAuthorized)
		}
		s.mqtt(user, user)
		s.stomp(user)
		s.web(200, user, "POST", "/api/message/a?type=topic", "x")
	}
	s.write("passwd", mixed+"\nplain:hunter2\nno colon\nshort:$7$101$AAAA$AAAA\none:$6$\nheavy:$argon2id$v=19$m=4194304,t=1,p=1$AAAAAAAA$AAAAAAAAAAAAAAAAAAAAAAAA")
	err := fmt.Sprint(s.Reload())
	says(t, err, "passwd:10: the password is not hashed", "passwd:11: a line is USER:HASH", "passwd:12: the hash is cut short", "passwd:13: the user \"one\" is also on line 2", "passwd:14: ")
	Equal(t, "a password was shown", strings.Contains(err+s.log.String(), "hunter2") || strings.Contains(s.log.String(), "-secret"), false)
	s.mqtt("one", "still")
}

func TestLoopbackNeedsALoginOnceThereArePasswords(t *testing.T) {
	s := newSite(t).configure(logins).start()
	Equal(t, "anonymous", s.greet("c"), wire.NotAuthorized)
	Equal(t, "unknown", s.greet("c", as("eve")), wire.NotAuthorized)
	Equal(t, "in 3.1.1", Dial(t, s.mqttAt, 4).Greet("c", login("ann", "")), 5)
	c := DialStomp(t, s.stompAt)
	c.Frame("CONNECT", "", "accept-version:1.2", "login:bob", "passcode:wrong")
	c.Failed("the user name or the password is wrong")
	s.web(401, "", "POST", "/api/message/a?type=topic", "x")
	s.web(401, "eve", "GET", "/metrics", "")
	s.web(200, "", "GET", "/healthz", "")
	Equal(t, "failed logins", s.Status().FailedLogins, 6)
}

func TestGuessesAreSlowedAndOthersAreNot(t *testing.T) {
	s := newSite(t).configure(logins).start()
	s.mqtt("ann", "known")
	began := time.Now()
	for i := range 4 {
		Equal(t, "a guess", s.greet("c", login("ann", fmt.Sprint(i))), wire.NotAuthorized)
	}
	// Even the right one waits, or a guesser could tell by the speed.
	s.mqtt("bob", "other")
	s.mqtt("ann", "right")
	if took := time.Since(began); took < (250+500+1000+2000)*time.Millisecond {
		t.Fatalf("five attempts took only %v", took)
	}
}

func TestAStormOfLoginsAllGetIn(t *testing.T) {
	const sensors = 1000
	s := newSite(t)
	users := account("ann") + "fleet:" + auth.Hash("fleet-secret", false) + "\n"
	for i := range sensors / 2 {
		users += account(fmt.Sprint("s", i))
	}
	s.write("passwd", users).configure(logins).start()
	Equal(t, "one with a stale password", s.greet("stale", login("fleet", "stale")), wire.NotAuthorized)
	steady := s.mqtt("ann", "steady").Subscribe("a", 0)
	var storm sync.WaitGroup
	storm.Go(func() { // each speaks as it connects, or a gateway this crowded could take it for an idler
		var waiting []*Peer
		for i := range sensors {
			hello := wire.NewPacket(wire.Connect, 5)
			hello.Connect.ClientIdentifier, hello.Connect.Clean = fmt.Sprint(i), true
			as([]string{"fleet", fmt.Sprint("s", i/2)}[i%2])(hello)
			waiting = append(waiting, Dial(t, s.mqttAt, 5))
			waiting[i].Send(wire.Append(nil, hello))
		}
		for _, p := range waiting {
			Equal(t, "CONNACK", p.Control(wire.Connack).ReasonCode, 0)
		}
	})
	for range 100 {
		steady.Publish(Text("a", 0, "x"))
		steady.Take("x")
	}
	storm.Wait()
	Equal(t, "connected", s.Status().Connected, sensors+1)
}

const secure = "[[listener]]\nurl = \"mqtts://%s\"\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n"

// overTLS returns a client that has been accepted, or nil.
func overTLS(t *testing.T, address string, config *tls.Config, id string, options ...Option) *Peer {
	t.Helper()
	conn, err := tls.Dial("tcp", address, config)
	if err != nil {
		return nil
	}
	p, hello := NewPeer(t, conn, 5), wire.NewPacket(wire.Connect, 5)
	hello.Connect.ClientIdentifier, hello.Connect.Clean = id, true
	for _, option := range options {
		option(hello)
	}
	_, _ = conn.Write(wire.Append(nil, hello))
	if f, err := p.Next(); err != nil || Must(wire.Decode(f, 5))(t).ReasonCode != 0 {
		return nil
	}
	return p
}

func clientOf(t *testing.T, pki rig.PKI, name string) *tls.Config {
	t.Helper()
	config := Must(Must(pki.For(name))(t).Client())(t)
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	return config
}

func TestCertificatesNameTheirClientsUntilRevoked(t *testing.T) {
	s := newSite(t)
	pki, at, loginAt := Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress(), rig.FreeAddress()
	s.install("server.pem", pki.ServerCert).install("server.key", pki.ServerKey).write("acl", "pattern readwrite own/%u")
	trusting := secure + fmt.Sprintf("client_ca_file = %q\ncrl_file = %q\n", pki.CA, pki.CRL)
	s.configure(guarded+byHand+trusting+trusting+"certificate_identity = \"none\"", at, loginAt).start()
	press, lathe := clientOf(t, pki, "press"), clientOf(t, pki, "lathe")
	revoked, kept := overTLS(t, at, press, "1", as("ann")), overTLS(t, at, lathe, "2")
	revoked.Publish(Text("own/press", 1, "x"))
	denied(t, revoked, "own/ann")
	Equal(t, "a certificate alone", overTLS(t, loginAt, press, "3") == nil, true)
	second := overTLS(t, loginAt, press, "3", as("ann"))
	second.Publish(Text("own/ann", 1, "x"))

	Must(pki.Authority.Revoke("press"))(t)
	s.reload()
	revoked.Dismissed(wire.NotAuthorized)
	second.Dismissed(wire.NotAuthorized)
	kept.Quiet()
	Equal(t, "the revoked one got in", overTLS(t, at, press, "1") != nil, false)
}

func TestReplacingTheCAChangesWhoGetsIn(t *testing.T) {
	s := newSite(t)
	one, two, at := Must(rig.NewPKI(t.TempDir()))(t), Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress()
	s.install("server.pem", one.ServerCert).install("server.key", one.ServerKey).install("ca.pem", one.CA)
	s.configure(byHand+secure+"client_ca_file = \"ca.pem\"", at).start()
	first, second := clientOf(t, one, "a"), clientOf(t, two, "b")
	second.RootCAs = first.RootCAs
	old := overTLS(t, at, first, "a")
	old.Quiet() // it now has a ticket to resume with
	Equal(t, "the second CA's client got in", overTLS(t, at, second, "b") != nil, false)
	s.install("ca.pem", two.CA).reload()
	old.Dismissed(wire.NotAuthorized)
	overTLS(t, at, second, "b").Quiet()
	Equal(t, "the first CA's client got in", overTLS(t, at, first, "a") != nil, false)
}

func TestRotatingACertificateThenItsKeyDropsNobody(t *testing.T) {
	s := newSite(t)
	one, two, at := Must(rig.NewPKI(t.TempDir()))(t), Must(rig.NewPKI(t.TempDir()))(t), rig.FreeAddress()
	s.install("server.pem", one.ServerCert).install("server.key", one.ServerKey).configure(logins+secure, at).start()
	old, renewed := Must(one.Client())(t), Must(two.Client())(t)
	busy := overTLS(t, at, old, "busy", as("ann")).Subscribe("a", 0)
	underLoad := func(what string, condition func(weir.ReloadStatus) bool) {
		Eventually(t, what, func() bool {
			busy.Publish(Text("a", 0, "x"))
			busy.Take("x")
			return condition(s.ReloadStatus())
		})
	}
	s.install("server.pem", two.ServerCert)
	underLoad("the half of a pair is refused", func(r weir.ReloadStatus) bool { return strings.Contains(r.Error, "does not match") })
	overTLS(t, at, old, "meanwhile", as("ann")).Quiet()
	// The password file is written afresh, with the same passwords under new salts.
	s.write("passwd", accountWith("ann", "ann-secret", "another salt")+account("cat")).install("server.key", two.ServerKey)
	underLoad("the whole pair is taken", func(r weir.ReloadStatus) bool { return r.Error == "" })
	overTLS(t, at, renewed, "after", as("cat")).Quiet()
	s.mqtt("ann", "again")
	busy.Quiet()
}

func TestReloadSendsAwayOnlyTheRevoked(t *testing.T) {
	s := newSite(t).configure(byHand).start()
	anonymous := s.mqtt("", "device", Persistent).Subscribe("a", 1)
	s.configure(logins + byHand).reload()
	anonymous.Dismissed(wire.NotAuthorized)
	root, bob, ann := s.mqtt("root", "root"), s.stomp("bob"), s.mqtt("ann", "device", Persistent, Will("will", 0))
	root.Subscribe("will", 1).Publish(Text("a", 1, "the device keeps its session"))
	ann.Take("the device keeps its session")

	ended := make(chan string)
	go func() {
		defer close(ended)
		ended <- s.web(403, "bob", "GET", "/api/message/jobs?type=queue&readTimeout=600000", "")
	}()
	Eventually(t, "the poll waits", func() bool { return s.queue("queue/jobs").Consumers == 1 })
	s.write("passwd", account("root")+accountWith("ann", "changed", "twelve bytes")).reload()
	bob.Failed("the user has been removed")
	says(t, <-ended, "the user has been removed")
	ann.Dismissed(wire.NotAuthorized)
	root.Quiet()
}

func TestSecretsComeFromFilesAndCredentials(t *testing.T) {
	credentials := t.TempDir()
	t.Setenv("CREDENTIALS_DIRECTORY", credentials)
	Check(t, os.WriteFile(credentials+"/uplink", []byte("\ufeffedge-secret\r\n"), 0o600))
	Check(t, os.WriteFile(credentials+"/users", []byte(account("edge")), 0o600))
	upstream := Start(t, "[auth]\npassword_file = \"credential:users\"")
	edge := Start(t, "[[bridge]]\nname = \"dc\"\nservers = [%q]\nusername = \"edge\"\npassword_file = \"credential:uplink\"\n[[bridge.out]]", upstream.URL())
	Eventually(t, "the bridge has logged in", func() bool { return edge.Status().Bridges[0].State == "connected" })
	Equal(t, "the secret is shown", strings.Contains(fmt.Sprint(edge.Status(), upstream.Status(), edge.Log, upstream.Log), "edge-secret"), false)
}
