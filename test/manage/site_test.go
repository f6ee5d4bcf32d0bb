// Package manage_test tries logins, rights, reloads and the management API, through real sockets.
package manage_test

import (
	"bytes"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weir"
	"weir/broker"
	"weir/broker/admin"
	"weir/broker/mqtt/wire"
	"weir/internal/safefile"
	. "weir/test/harness"
	"weir/test/rig"
)

// site is a gateway that runs from a file, with a listener for each protocol.
type site struct {
	*weir.Gateway
	t                      *testing.T
	dir                    string
	mqttAt, stompAt, webAt string
	log                    *Log
	source                 weir.Source
}

const (
	logins  = "[auth]\npassword_file = \"passwd\"\nadmins = [\"root\"]\n"
	guarded = logins + "acl_file = \"acl\"\n"
	// byHand keeps a test's own reloads from racing with the gateway's.
	byHand = "[reload]\nwatch = false\n"
)

// newSite prepares a site, whose users are root, ann and bob.
func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, dir: t.TempDir(), mqttAt: rig.FreeAddress(), stompAt: rig.FreeAddress(), webAt: rig.FreeAddress()}
	log, logger := NewLog(t)
	s.log, s.source = log, weir.Source{Path: s.path("weir.toml"), Adjust: func(c *weir.Config) { c.Log = logger }}
	t.Cleanup(s.stop)
	return s.write("passwd", account("root")+account("ann")+account("bob"))
}

// account returns a line of a password file, in the format that costs least to check.
func account(user string) string { return accountWith(user, user+"-secret", "twelve bytes") }

func accountWith(user, password, salt string) string {
	sum := sha512.Sum512([]byte(password + salt))
	return fmt.Sprintf("%s:$6$%s$%s\n", user, base64.StdEncoding.EncodeToString([]byte(salt)), base64.StdEncoding.EncodeToString(sum[:]))
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, text string) *site {
	s.t.Helper()
	Check(s.t, safefile.Replace(s.path(name), []byte(text), 0o600))
	return s
}

func (s *site) install(name, from string) *site {
	s.t.Helper()
	return s.write(name, string(Must(os.ReadFile(from))(s.t)))
}

// configure writes the file: the data folder, the settings that are given, and the three listeners.
func (s *site) configure(config string, args ...any) *site {
	s.t.Helper()
	return s.write("weir.toml", fmt.Sprintf("[storage]\ndir = \"data\"\n%s\n[[listener]]\nurl = \"mqtt://%s\"\n[[listener]]\nurl = \"stomp://%s\"\n[[listener]]\nurl = \"http://%s\"\n",
		fmt.Sprintf(config, args...), s.mqttAt, s.stompAt, s.webAt))
}

func (s *site) stop() {
	if s.Gateway != nil {
		Check(s.t, s.Close())
	}
}

// start starts the gateway, or starts it again.
func (s *site) start() *site {
	s.t.Helper()
	s.stop()
	s.Gateway = Must(weir.StartFrom(s.source))(s.t)
	return s
}

func (s *site) reload() *site {
	s.t.Helper()
	Check(s.t, s.Reload())
	return s
}

func (s *site) queue(name string) broker.QueueStatus { return Queue(s.Status(), name) }

func as(user string) Option { return login(user, user+"-secret") }

func login(user, password string) Option {
	return func(p *wire.Packet) {
		c := &p.Connect
		c.UsernameFlag, c.Username, c.PasswordFlag, c.Password = user != "", []byte(user), user != "", []byte(password)
	}
}

// mqtt connects a user, or for "" an anonymous client, in version 5.
func (s *site) mqtt(user, id string, options ...Option) *Peer {
	s.t.Helper()
	return Connect(s.t, s.mqttAt, 5, id, append(options, as(user))...)
}

// greet returns the code of the CONNACK that a client gets.
func (s *site) greet(id string, options ...Option) wire.Reason {
	s.t.Helper()
	return wire.Reason(Dial(s.t, s.mqttAt, 5).Greet(id, options...))
}

func (s *site) stomp(user string, headers ...string) *Stomp {
	s.t.Helper()
	return ConnectStomp(s.t, s.stompAt, append(headers, "login:"+user, "passcode:"+user+"-secret")...)
}

// web makes a request as a user, and expects a status. Headers are given as pairs.
func (s *site) web(status int, user, method, path, body string, headers ...string) string {
	s.t.Helper()
	request := Must(http.NewRequest(method, "http://"+s.webAt+path, strings.NewReader(body)))(s.t)
	if request.Header.Set("Content-Type", "application/json"); user != "" {
		request.SetBasicAuth(user, user+"-secret")
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	Check(s.t, err)
	defer response.Body.Close()
	text := string(Must(io.ReadAll(response.Body))(s.t))
	Equal(s.t, fmt.Sprint(user, " ", method, " ", path, ": ", text), response.StatusCode, status)
	return text
}

// call makes a call on the socket, with a request in JSON.
func call[Answer any](s *site, path, request string, args ...any) Answer {
	s.t.Helper()
	return Must(admin.Call[Answer](context.Background(), s.path("data"), path, json.RawMessage(fmt.Sprintf(request, args...))))(s.t)
}

func (s *site) do(path, request string, args ...any) admin.Progress {
	s.t.Helper()
	return call[admin.Progress](s, path, request, args...)
}

// refuses expects a call on the socket to fail with a text.
func (s *site) refuses(text, path, request string) {
	s.t.Helper()
	_, err := admin.Call[json.RawMessage](context.Background(), s.path("data"), path, json.RawMessage(request))
	says(s.t, fmt.Sprint(err), text)
}

// stream posts a body on the socket, and returns all of the answer.
func (s *site) stream(path string, body []byte) ([]byte, error) {
	response, err := admin.Post(context.Background(), s.path("data"), path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func says(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%.3000q does not say %q", text, part)
		}
	}
}

// denied sends a QoS 1 message, and sees it refused.
func denied(t *testing.T, p *Peer, topic string) {
	t.Helper()
	Equal(t, "PUBACK on "+topic, p.Acked(wire.Puback, p.Offer(Text(topic, 1, "denied"))), wire.NotAuthorized)
}
