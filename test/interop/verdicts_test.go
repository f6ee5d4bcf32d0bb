//go:build interop

package interop_test

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"os/user"
	"slices"
	"strings"
	"testing"

	"weir/broker/mqtt/wire"
	. "weir/test/harness"
	"weir/test/rig"
)

// Every client may read sync, whose message marks the end of what it is going to get.
const verdictACL = `# Before any user: anonymous clients alone.
topic read sync
topic read public/#
topic write inbox/+
topic deny public/secret

user root
topic #
topic $private/#
topic $SYS/#
topic $share/#

user alice
topic read sync
topic plant/#
topic deny plant/secret/#
topic read other/+/temp
topic write drop box/+
topic readwrite locked/alice

pattern readwrite users/%u/#
pattern read devices/%c/cmd
pattern write devices/%c/data
pattern deny locked/#
pattern deny users/%u/private
pattern write $SYS/broker/connection/%c/state

user bob
topic read +
topic read +/+/temp
topic write /leading
topic write trailing/
topic read $private/+

user wide
topic readwrite #
topic deny +/secret/#

user alice
topic read second/block

user a+b
topic read sync
topic own

user with space
topic read sync
topic plant/a

user é
topic read sync
topic größe/+

user nobody
topic read sync

user press
topic read sync
topic write plant/a

user CN=press
topic read sync
topic read plant/a
`

func verdictTopics() []string {
	return strings.Split("plant,plant/a,plant/a/b,plant/secret,plant/secret/x,plant/,Plant/a,plantation,other/x/temp,other//temp,other/x/y/temp,"+
		"drop box/1,drop box,public/a,public/secret,public/secret/x,inbox/1,inbox/1/2,users/alice,users/alice/x,users/alice/private,users/bob/x,users//x,"+
		"users/with space/x,users/é/x,users/press/x,users/%u/x,devices/d1/cmd,devices/d1/data,devices/d2/cmd,devices/%c/data,locked/alice,locked/bob,"+
		"/leading,leading,trailing/,trailing,second/block,own,größe/1,$private/a,$private/a/b,$private", ",")
}

// login is a client. An empty user name or password is left out.
type login struct{ user, password, id string }

func (l login) option(p *wire.Packet) {
	c := &p.Connect
	c.Username, c.UsernameFlag, c.Password, c.PasswordFlag = []byte(l.user), l.user != "", []byte(l.password), l.password != ""
}

func verdictUsers() []string {
	return []string{"root", "alice", "bob", "wide", "a+b", "with space", "é", "nobody"}
}

func known(user, id string) login { return login{user, "pass:" + user + " ", id} }

// site is a broker under examination, with a listener of each kind.
type site struct {
	t                                          *testing.T
	open, closed, byName, bySubject, certified string
	pki                                        rig.PKI
	version                                    wire.Version
	verdicts                                   map[string]string
	marks                                      int
}

func (s *site) config(passwords, acl string) string {
	for _, address := range []*string{&s.open, &s.closed, &s.byName, &s.bySubject, &s.certified} {
		*address = rig.FreeAddress()
	}
	secure := fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s\ncrlfile %s\nrequire_certificate true\n", s.pki.CA, s.pki.ServerCert, s.pki.ServerKey, s.pki.CRL)
	config := "user " + Must(user.Current())(s.t).Username + "\nset_tcp_nodelay true\nper_listener_settings true\n"
	for _, l := range [][2]string{
		{s.closed, ""}, {s.byName, secure + "use_identity_as_username true\n"}, {s.bySubject, secure + "use_subject_as_username true\n"},
		{s.certified, secure}, {s.open, "allow_anonymous true\n"},
	} {
		config += fmt.Sprintf("%s\npassword_file %s\nacl_file %s\n%s", listener(l[0]), passwords, acl, l[1])
	}
	return config
}

func (s *site) note(verdict string, format string, args ...any) {
	s.verdicts[wire.VersionName(s.version)+" "+fmt.Sprintf(format, args...)] = verdict
}

// enter returns a client, or nil and how it was turned away.
func (s *site) enter(address string, secure *tls.Config, l login, options ...Option) (*Peer, string) {
	s.marks++ // each has an address of its own, as Weir slows down one whose logins have failed
	from := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, byte(s.marks/250), byte(1+s.marks%250))}}
	conn := Must(from.Dial("tcp", address))(s.t)
	if secure != nil {
		secure = secure.Clone()
		secure.ServerName = "localhost"
		conn = tls.Client(conn, secure)
	}
	p, connect := NewPeer(s.t, conn, s.version), wire.NewPacket(wire.Connect, s.version)
	connect.Connect.ClientIdentifier, connect.Connect.Clean = l.id, true
	for _, option := range append(options, l.option) {
		option(connect)
	}
	_, _ = p.Write(wire.Append(nil, connect)) // a failure shows in the read
	f, err := p.Next()
	if err != nil {
		return nil, "refused"
	}
	if Must(wire.Decode(f, s.version))(s.t).ReasonCode != 0 {
		return nil, "refused"
	}
	return p, "admitted"
}

// exchange has root publish a mark to sync, and returns the topics that reach a client before that.
func (s *site) exchange(root, to *Peer) (topics []string) {
	s.marks++
	root.Publish(Text("sync", 1, fmt.Sprint(s.marks)))
	for m := to.Message(); string(m.Payload) != fmt.Sprint(s.marks); m = to.Message() {
		topics = append(topics, m.Topic)
	}
	return topics
}

// request sends a SUBSCRIBE or an UNSUBSCRIBE, and returns the answer's codes and the topics that came before that.
func (s *site) request(p *Peer, kind byte, filter string) (codes []byte, topics []string) {
	packet := wire.NewPacket(kind, s.version)
	packet.PacketID, packet.Filters = 65000, []wire.Filter{{Filter: filter}}
	p.Send(wire.Append(nil, packet))
	for {
		f := Must(p.Next())(s.t)
		if f.Type() != wire.Publish {
			return Must(wire.Decode(f, s.version))(s.t).ReasonCodes, topics
		}
		var m wire.Message
		Check(s.t, m.Decode(f, s.version))
		topics = append(topics, m.Topic)
	}
}

func (s *site) root(id string) *Peer {
	return Connect(s.t, s.open, s.version, id, known("root", id).option)
}

// watch returns the topics that root sees while something is done.
func (s *site) watch(root *Peer, do func()) []string {
	watcher := s.root("watcher")
	defer watcher.Leave()
	for _, filter := range []string{"#", "$private/#", "$SYS/broker/connection/+/state", "$SYS/other"} {
		s.request(watcher, wire.Subscribe, filter)
	}
	s.exchange(root, watcher) // the retained values
	do()
	return s.exchange(root, watcher)
}

func (s *site) noteTopics(what string, topics, among []string) {
	for _, topic := range topics {
		s.note(fmt.Sprint(slices.Contains(among, topic)), "%s %q", what, topic)
	}
}

// rights finds what a client may write, read and leave in a will.
func (s *site) rights(who, address string, secure *tls.Config, l login) {
	root := s.root("root")
	defer root.Leave()
	p, verdict := s.enter(address, secure, l)
	if s.note(verdict, "%s connects", who); p == nil {
		return
	}
	writes := append(verdictTopics(), "$other/a", "$SYS/other", "$SYS/broker/connection/d1/state", "$SYS/broker/connection/d2/state", "$share/g/plant/a")
	s.noteTopics(who+" writes", writes, s.watch(root, func() {
		for _, topic := range writes {
			s.note(fmt.Sprint(p.Acked(wire.Puback, p.Offer(Text(topic, 1, "x"))) == wire.NotAuthorized), "%s is told that it may not write %q", who, topic)
		}
	}))

	// Only its own queue is in order with a shared subscription, so sync must come through that.
	const shared = "$share/group/#"
	for _, filter := range []string{shared, "#", "$private/#", "+/+/temp", "plant/secret/x"} {
		codes, retained := s.request(p, wire.Subscribe, filter)
		s.note(fmt.Sprint(codes), "%s subscribes to %q", who, filter)
		if retained = append(retained, s.exchange(root, p)...); filter != shared { // MQTT sends it none, and Mosquitto 2.0 does
			s.noteTopics(fmt.Sprintf("%s gets through %q the retained", who, filter), retainedTopics(), retained)
		}
		for _, topic := range verdictTopics() {
			root.Offer(Text(topic, 0, "x"))
		}
		s.noteTopics(fmt.Sprintf("%s reads through %q", who, filter), verdictTopics(), s.exchange(root, p))
		s.request(p, wire.Unsubscribe, filter)
		s.request(p, wire.Subscribe, "sync")
	}

	wills := []string{"plant/a", "plant/secret/x", "inbox/1", "devices/d1/data"}
	s.noteTopics(who+" leaves a will at", wills, s.watch(root, func() {
		for _, topic := range wills { // each connection ends the one before it
			s.enter(address, secure, l, Will(topic, 0))
		}
		last, _ := s.enter(address, secure, l)
		last.Leave()
	}))
}

func retainedTopics() []string {
	return []string{"plant/a", "plant/secret/x", "public/a", "public/secret", "other/x/temp", "users/alice/x", "$private/a"}
}

func (s *site) examine(certificates map[string]*tls.Config) {
	root := s.root("root")
	for _, topic := range retainedTopics() {
		root.Publish(Retained(topic, "x"))
	}
	root.Leave()
	for _, name := range verdictUsers() {
		s.rights(name, s.closed, nil, known(name, "d1"))
	}
	s.rights("anonymous", s.open, nil, login{id: "d1"})
	for _, id := range []string{"+", "#", "d+1", "d2", "d1/x"} {
		s.rights("bob as "+id, s.open, nil, known("bob", id))
	}
	s.rights("press by name", s.byName, certificates["press"], known("alice", "d1"))
	s.rights("press by subject", s.bySubject, certificates["press"], login{id: "d1"})
	s.rights("alice with press's certificate", s.certified, certificates["press"], known("alice", "d1"))

	right := known("alice", "").password
	logins := []login{
		{}, {user: "alice"}, {user: "alice", password: right}, {user: "alice", password: "wrong"}, {user: "alice", password: strings.TrimSpace(right)},
		{user: "alice", password: right + "x"}, {user: "Alice", password: right}, {user: "alice ", password: right}, {user: "bob", password: right},
		{user: "stranger", password: right}, {user: "stranger"}, {user: "press"}, {user: "#commented", password: right}, known("bob", ""),
	}
	for _, l := range logins {
		l.id = "visitor"
		try := func(where, address string, secure *tls.Config) {
			p, verdict := s.enter(address, secure, l)
			if s.note(verdict, "%q with %q connects %s", l.user, l.password, where); p != nil {
				p.Leave()
			}
		}
		try("where anonymous clients may", s.open, nil)
		try("where they may not", s.closed, nil)
		for name, secure := range certificates {
			if l.user == "" || l.user == "alice" && (l.password == right || l.password == "wrong") {
				try("by name, with the certificate "+name, s.byName, secure)
				try("by login, with the certificate "+name, s.certified, secure)
			}
		}
	}
}

func TestTheSameFilesGetTheSameVerdictsFromMosquittoAndWeir(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	acl, passwords := saveIn(t, dir, "acl", verdictACL), saveIn(t, dir, "passwd", "")
	for i, name := range verdictUsers() {
		succeed(t, "mosquitto_passwd", "-H", []string{"sha512", "sha512-pbkdf2"}[i%2], "-b", passwords, name, known(name, "").password)
	}
	pki := Must(rig.NewPKI(dir))(t)
	certificates := map[string]*tls.Config{"none": Must(pki.Client())(t), "of another CA": Must(Must(rig.NewPKI(t.TempDir()))(t).Client())(t)}
	certificates["none"].Certificates, certificates["of another CA"].RootCAs = nil, certificates["none"].RootCAs
	for _, name := range []string{"press", "revoked"} {
		certificates[name] = Must(Must(pki.For(name))(t).Client())(t)
	}
	Must(pki.Authority.Revoke("revoked"))(t)

	theirs, ours := &site{t: t, pki: pki, verdicts: map[string]string{}}, &site{t: t, pki: pki, verdicts: map[string]string{}}
	config := theirs.config(passwords, acl)
	Run(rig.NewProcess(t.TempDir(), theirs.open, config, "mosquitto", "-c"))(t)
	conf := saveIn(t, dir, "mosquitto.conf", ours.config(passwords, acl))
	gateway, _ := importFile(t, conf, ours.open)
	Run(gateway, nil)(t)
	for _, s := range []*site{theirs, ours} {
		for _, s.version = range []wire.Version{wire.V311, wire.V5} {
			s.examine(certificates)
		}
	}
	counts := map[string]int{}
	for _, question := range slices.Sorted(maps.Keys(theirs.verdicts)) {
		want, got := theirs.verdicts[question], ours.verdicts[question]
		if counts[want]++; got != want {
			t.Errorf("%s: Mosquitto says %s, and Weir %s", question, want, got)
		}
	}
	t.Logf("%d cases: %v", len(theirs.verdicts), counts)
	Equal(t, "every kind of verdict is among them", min(counts["true"], counts["false"], counts["admitted"], counts["refused"]) > 20, true)
}

// These are the differences that docs/mosquitto.md lists first.
func TestWeirTakesNobodysWordAndLetsNobodyTakeASession(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	passwords := saveIn(t, dir, "passwd", "")
	for _, name := range []string{"alice", "bob"} {
		succeed(t, "mosquitto_passwd", "-b", passwords, name, known(name, "").password)
	}
	both := func(config string) []string {
		address := rig.FreeAddress()
		gateway, _ := importFile(t, saveIn(t, t.TempDir(), "mosquitto.conf", listener(address)+"\nallow_anonymous true\n"+config), address)
		return []string{startMosquitto(t, "%s", config).Address, Run(gateway, nil)(t).Address}
	}
	var believed, taken []bool
	for _, address := range both("acl_file " + saveIn(t, dir, "acl", verdictACL)) {
		p := Connect(t, address, wire.V5, "d1", login{user: "alice"}.option)
		believed = append(believed, !p.Acked(wire.Puback, p.Offer(Text("plant/a", 1, "x"))).Failed())
	}
	for _, address := range both("password_file " + passwords) {
		Connect(t, address, wire.V5, "d1", known("alice", "").option, Persistent)
		taken = append(taken, Dial(t, address, wire.V5).Greet("d1", known("bob", "").option, Persistent) == 0)
	}
	Equal(t, "Mosquitto and Weir believe a name without a password", believed, []bool{true, false})
	Equal(t, "they give bob alice's session", taken, []bool{true, false})
}
