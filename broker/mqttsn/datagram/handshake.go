package datagram

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/pion/dtls/v3"
	"github.com/pion/dtls/v3/pkg/protocol/alert"
	"github.com/pion/dtls/v3/pkg/protocol/extension"
	message "github.com/pion/dtls/v3/pkg/protocol/handshake"
	"github.com/pion/logging"
)

const (
	// handshakeTimeout allows for a slow radio that loses several flights.
	handshakeTimeout = time.Minute
	// A handshake takes in at most so many bytes, with so many records waiting,
	// and keeps so many encrypted ones for its association.
	maxHandshakeInput, maxWaiting, maxEarly = 48 << 10, 64, 16
)

// handshake is a peer that has answered a cookie, and is not yet verified.
type handshake struct {
	listener *Listener
	opts     *Options
	at       route
	cookie   cookie
	began    time.Time
	ctx      context.Context //nolint:containedctx // the handshake's life
	stop     context.CancelCauseFunc
	whole    chan struct{} // closed once hello is
	input    chan record

	// Guarded by Listener.serial.
	hello    []byte
	complete bool
	fed      uint64 // records of epoch 0
	taken    int    // bytes

	// mu guards the rest, which pion's goroutines reach.
	mu     sync.Mutex
	server *dtls.Conn
	// result is filled in as the handshake goes.
	result               *association
	suite                dtls.CipherSuiteID
	master               []byte
	random, serverRandom [message.RandomLength]byte
	resumed, unknown     bool
	early                []record // of epoch 1
	finished             record   // the peer's, until it has been tried
	plainSequence        uint64   // of the next record of epoch 0 that is sent
}

func newHandshake(l *Listener, at route, c cookie, sequence uint64) *handshake {
	h := &handshake{
		listener: l, opts: l.opts.Load(), at: at, cookie: c, began: time.Now(), whole: make(chan struct{}), input: make(chan record, maxWaiting),
		result:        &association{listener: l, at: at, cookie: c, host: at.remote.Addr()},
		plainSequence: sequence, // RFC 6347 §4.2.1
	}
	h.ctx, h.stop = context.WithCancelCause(context.Background())
	return h
}

// assemble adds a fragment to the ClientHello. One that leaves a gap waits to be sent again.
func (h *handshake) assemble(header message.Header, fragment []byte) {
	if have, offset := len(h.hello), int(header.FragmentOffset); !h.complete && offset <= have {
		h.hello = append(h.hello, fragment[min(have-offset, len(fragment)):]...)
		if h.complete = len(h.hello) == int(header.Length); !h.complete {
			return
		}
		close(h.whole)
		// It stands in for the first hello too, which pion has not seen.
		h.take(plainRecord(handshakeRecord, 0, handshakeMessage(message.TypeClientHello, 0, h.hello)))
	} else if !h.complete || offset > 0 {
		return
	}
	h.take(plainRecord(handshakeRecord, 0, handshakeMessage(message.TypeClientHello, 1, h.hello)))
}

// take passes a record to pion. Call it with Listener.serial.
func (h *handshake) take(r record) {
	if h.taken += len(r); h.taken > maxHandshakeInput {
		h.stop(errors.New("the peer sent too much"))
		return
	}
	if r.epoch() == 1 {
		h.mu.Lock()
		if len(h.early) < maxEarly {
			h.early = append(h.early, bytes.Clone(r))
		}
		h.mu.Unlock()
	}
	if r.kind() == applicationData || !h.complete {
		return
	}
	if r = bytes.Clone(r); r.epoch() == 0 {
		r.renumber(h.fed)
		h.fed++
	}
	select {
	case h.input <- r:
	default:
		h.listener.counters.Drop(Busy)
	}
}

// run sees the handshake to its end, and hands its keys over to an association.
func (h *handshake) run() {
	defer time.AfterFunc(handshakeTimeout, func() { h.stop(errors.New("the peer did not finish in time")) }).Stop()
	err := h.negotiate()
	l, a := h.listener, h.result
	l.serial.Lock()
	defer l.serial.Unlock()
	if !l.abandon(h) {
		return
	}
	// From here pion's writes go nowhere, so that no nonce is sent twice.
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		err = h.derive()
	}
	switch {
	case err != nil:
	case l.opts.Load() != h.opts && !l.opts.Load().trusts(a.credentials):
		err = errors.New("its key or certificate is no longer trusted")
		a.notify()
	case !l.establish(a):
		err = errors.New("there are too many peers")
		a.notify()
	}
	if err != nil {
		l.counters.Failed.Add(1)
		l.complain("a DTLS handshake failed", "remote", h.at.remote, "error", err)
		return
	}
	if l.counters.Handshakes.Add(1); h.resumed { // the peer spoke last
		l.counters.Resumed.Add(1)
		a.lastFlight = nil
	}
	for _, r := range h.early {
		l.decrypt(h.at, r, false)
	}
}

func (h *handshake) negotiate() error {
	select {
	case <-h.whole:
	case <-h.ctx.Done():
		return context.Cause(h.ctx)
	}
	options, err := h.options()
	var server *dtls.Conn
	if err == nil {
		server, err = dtls.ServerWithOptions(pipe{h}, net.UDPAddrFromAddrPort(h.at.remote), options...)
	}
	if err != nil {
		h.listener.write(h.at, fatalAlert(h.plainSequence, alert.HandshakeFailure))
		return err
	}
	h.server = server
	if err = server.HandshakeContext(h.ctx); err != nil {
		if cause := context.Cause(h.ctx); cause != nil && !errors.Is(cause, context.Canceled) {
			err = cause
		}
	}
	h.stop(nil)
	_ = server.Close() // its farewell goes nowhere
	return err
}

// options configures pion for the kind of credentials that the hello offers.
func (h *handshake) options() ([]dtls.ServerOption, error) {
	var hello message.MessageClientHello
	if err := hello.Unmarshal(h.hello); err != nil {
		return nil, fmt.Errorf("its hello cannot be read: %w", err)
	}
	h.random = hello.Random.MarshalFixed()
	a, opts := h.result, h.opts
	for _, e := range hello.Extensions {
		if id, ok := e.(*extension.ConnectionID); ok {
			a.hasID, a.peerID = true, bytes.Clone(id.CID)
		}
	}
	options := []dtls.ServerOption{
		dtls.WithLoggerFactory(quiet()), dtls.WithMTU(opts.MTU - headerSize - message.HeaderLength),
		dtls.WithKeyLogWriter(keyLog{h}), dtls.WithServerHelloMessageHook(h.noteHello),
	}
	if a.hasID {
		// pion gives no connection ID in a resumed session, and the ID is worth more.
		_, _ = rand.Read(a.id[:])
		options = append(options, dtls.WithConnectionIDGenerator(func() []byte { return a.id[:] }))
	} else {
		options = append(options, dtls.WithSessionStore(sessionStore{h.listener}))
	}
	offers := func(id dtls.CipherSuiteID) bool { return slices.Contains(hello.CipherSuiteIDs, uint16(id)) }
	switch {
	case opts.Keys != nil && slices.ContainsFunc(suiteIDs(true), offers):
		return append(options, dtls.WithCipherSuites(suiteIDs(true)...), dtls.WithPSK(h.findKey)), nil
	case opts.TLS == nil || !slices.ContainsFunc(suiteIDs(false), offers):
		return nil, errors.New("it offers no AES-CCM or AES-GCM suite for the listener's keys or certificate")
	}
	options = append(options, dtls.WithCipherSuites(suiteIDs(false)...), dtls.WithCertificates(opts.TLS.Certificates...))
	if opts.TLS.ClientCAs != nil {
		asks := dtls.RequestClientCert
		if opts.TLS.ClientAuth == tls.RequireAndVerifyClientCert {
			asks = dtls.RequireAnyClientCert
		}
		options = append(options, dtls.WithClientCAs(opts.TLS.ClientCAs), dtls.WithClientAuth(asks), dtls.WithVerifyPeerCertificate(h.checkChain))
	}
	return options, nil
}

func quiet() logging.LoggerFactory {
	return &logging.DefaultLoggerFactory{DefaultLogLevel: logging.LogLevelDisabled}
}

// findKey gives an unknown identity a random key, so that it cannot be told
// from a known one with the wrong key: RFC 4279 §2.
func (h *handshake) findKey(identity []byte) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := h.opts.Keys[string(identity)]
	if h.unknown = key == nil; h.unknown {
		key = []byte(rand.Text())
	}
	h.result.Identity, h.result.key = string(identity), key
	return key, nil
}

// checkChain is called once the peer has shown that it has its certificate's key.
func (h *handshake) checkChain(given [][]byte, _ [][]*x509.Certificate) (err error) {
	chain := make([]*x509.Certificate, len(given))
	for i, der := range given {
		if chain[i], err = x509.ParseCertificate(der); err != nil {
			return err
		}
	}
	now := h.opts.now()
	chain, err = h.opts.verify(chain, now)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.result.Chain, h.result.proved = chain, now
	return err
}

func (h *handshake) noteHello(hello message.MessageServerHello) message.Message {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.serverRandom, h.suite, h.resumed = hello.Random.MarshalFixed(), dtls.CipherSuiteID(*hello.CipherSuiteID), h.master != nil
	return &hello
}

// keyLog takes the master secret, from a line of the form "LABEL RANDOM SECRET".
type keyLog struct{ *handshake }

func (k keyLog) Write(line []byte) (_ int, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.master, err = hex.AppendDecode(nil, bytes.TrimSpace(line[bytes.LastIndexByte(line, ' ')+1:]))
	return len(line), err
}

// derive gives the result its keys. Call it with mu.
func (h *handshake) derive() (err error) {
	if h.master == nil || h.suite == 0 {
		return errors.New("no keys were agreed")
	}
	if h.result.keySize == 0 {
		h.result.protection, err = newProtection(h.suite, h.master, h.random[:], h.serverRandom[:])
	}
	return err
}

// checkKey fails a handshake whose Finished was made with another pre-shared
// key. pion would drop that in silence, and leave both ends to time out.
func (h *handshake) checkKey() {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.result
	if h.finished == nil || a.key == nil || h.derive() != nil {
		return
	}
	_, _, ok := a.open(nil, h.finished)
	if h.finished = nil; ok {
		return
	}
	h.listener.write(h.at, fatalAlert(h.plainSequence, alert.DecryptError))
	if h.unknown {
		h.stop(fmt.Errorf("the identity %.80q has no key", a.Identity))
	} else {
		h.stop(fmt.Errorf("the key of %q is wrong", a.Identity))
	}
}
