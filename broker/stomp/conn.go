package stomp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"weir/broker"
	"weir/broker/auth"
	"weir/broker/front"
	"weir/broker/stomp/frame"
	"weir/broker/transport"
)

const (
	// lastWords is how long a connection's last words may wait on the disk or on the client.
	lastWords = 30 * time.Second
	// minBeat is the shortest interval of heart-beats, either way.
	minBeat = 100 * time.Millisecond
)

// The ends of a connection that are not the client's mistake.
var (
	errGoodbye  = errors.New("the client disconnected")
	errStopping = errors.New("the broker is stopping")
	errLost     = errors.New("the consumer's connection was lost")
)

// conn is a client's connection.
type conn struct {
	srv   *Server
	link  *transport.Conn
	door  *auth.Door
	id    string
	since time.Time

	// The reader's.
	in           frame.Reader
	frame        frame.Frame
	silence      time.Duration // after which the client is taken for dead
	steps        []step
	lastText     string // the destination of the last SEND
	last         destination
	transactions map[string][]step
	staged       int // the bytes that those hold
	publisher    broker.Publisher
	writes       auth.Checker

	// The writer's.
	wrote      atomic.Int64 // when, since the start
	beat       atomic.Bool  // one is due
	cut        atomic.Bool  // the link is closed, so no reply is worth waiting for
	unnumbered uint64
	finished   chan struct{} // closed when it has sent its last

	// mu guards the rest. Those that CONNECT sets are then read without it.
	mu        sync.Mutex
	connected bool
	version   frame.Version
	pass      *auth.Pass
	front.Replies
	// waits is set if this Tx's replies must wait for its receipt, and
	// unconfirmed is an earlier such receipt that no reply has waited for.
	waits       bool
	unconfirmed bool
	subs        []*subscription
	byID        map[string]*subscription
	byQueue     map[uint64][]*subscription
	temporaries map[string]*broker.Queue
	nextSub     int
	// sending is the ack:auto subscription whose messages are being written.
	sending *subscription
	over    bool
}

func newConn(srv *Server, link *transport.Conn, door *auth.Door) *conn {
	c := &conn{srv: srv, link: link, door: door, id: "stomp-" + rand.Text()[:16], since: time.Now(), finished: make(chan struct{})}
	c.in.Limit = min(frame.MaxHead, srv.opts.MaxFrameSize)
	c.publisher = broker.Publisher{Owner: c.id, Waker: c}
	return c
}

// mistake is a frame that the server will not act on.
type mistake struct {
	error
	receipt string
}

func (m mistake) Unwrap() error { return m.error }

// read is the connection's reader.
func (c *conn) read() {
	c.link.SetReadDeadline(time.Now().Add(c.srv.opts.ConnectTimeout))
	feed := c.in.Feed
	var err error
	for err == nil {
		if err = c.link.Receive(feed); errors.Is(err, os.ErrDeadlineExceeded) && !c.connected {
			err = mistake{error: errors.New("no CONNECT came in time")}
		} else if err != nil {
			err = fmt.Errorf("%w: %w", errLost, err)
		} else if err = c.handle(); err == nil {
			if c.link.Hold(c.in.Held() + c.staged); c.silence > 0 {
				c.link.SetReadDeadline(time.Now().Add(c.silence))
			}
		}
	}
	c.in, c.transactions = frame.Reader{}, nil
	c.link.Hold(0)
	var bad mistake
	errors.As(err, &bad)
	if c.end(err, bad.receipt); c.connected {
		c.pass.Release()
	}

	defer time.AfterFunc(lastWords, c.hangUp).Stop()
	<-c.finished
	c.link.Drain()
}

// hangUp closes the link, and ends the writer even if replies wait for the disk.
func (c *conn) hangUp() {
	c.link.Close()
	c.cut.Store(true)
	c.Wake()
}

// end closes the connection's subscriptions, and leaves its writer to send the
// replies that are owed, and an ERROR if there is something to say.
func (c *conn) end(cause error, receipt string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		return
	}
	c.over = true
	lost, bad := errors.Is(cause, errLost), errors.As(cause, new(mistake)) && !errors.Is(cause, errGoodbye)
	tx := c.srv.broker.Begin(&broker.Publisher{Waker: c})
	for len(c.subs) > 0 {
		c.closeSubscription(tx, c.subs[len(c.subs)-1], lost)
	}
	for _, q := range c.temporaries {
		tx.DeleteQueue(q)
	}
	if errors.Is(cause, errGoodbye) {
		c.confirm(tx, receipt, true)
	} else if bad || errors.Is(cause, errStopping) {
		c.appendError(cause, receipt)
	}
	done := tx.End()
	if !c.waits {
		done = nil
	}
	c.Queue(front.Reply{Receipt: done})
	c.Abandon()
	c.Wake()
	level := slog.LevelDebug
	if bad && (c.connected || !auth.IsRefusal(cause)) {
		level = slog.LevelInfo
	}
	c.srv.opts.Log.Log(context.Background(), level, "a STOMP connection ended", "client", c.name(), "remote", c.link.Remote(), "reason", cause)
}

func (c *conn) appendError(cause error, receipt string) {
	text := strings.ToValidUTF8(cause.Error(), "?")
	f := frame.Frame{Command: "ERROR", Body: []byte(text + "\n"), Headers: []frame.Header{{Key: "message", Value: text}, {Key: "content-type", Value: "text/plain"}}}
	if receipt != "" {
		f.Headers = append(f.Headers, frame.Header{Key: "receipt-id", Value: receipt})
	}
	if !c.connected {
		f.Headers = append(f.Headers, frame.Header{Key: "version", Value: "1.0,1.1,1.2"})
	}
	c.Pending = f.Append(c.Pending, c.version)
}

// confirm appends a RECEIPT, if one was asked for. It covers the frames before
// it too. If sync is set it also waits for the Tx's records and acknowledgements.
func (c *conn) confirm(tx *broker.Tx, receipt string, sync bool) {
	if receipt == "" {
		return
	}
	if c.unconfirmed {
		tx.Sync()
	} else if sync {
		tx.TrySync()
	}
	c.waits, c.unconfirmed = c.waits || c.unconfirmed || sync, false
	c.Pending = append(frame.AppendHeader(append(c.Pending, "RECEIPT\n"...), c.version, "receipt-id", receipt), '\n', 0)
}

// transact runs act in a Tx, and queues the replies that it appended.
func (c *conn) transact(act func(*broker.Tx) error) error {
	c.mu.Lock()
	if c.over {
		c.mu.Unlock()
		return errStopping
	}
	tx, before := c.srv.broker.Begin(&c.publisher), len(c.Pending)
	err := act(tx)
	receipt := tx.End()
	if !c.waits {
		receipt = nil
	}
	c.waits, c.unconfirmed = false, c.unconfirmed || len(c.Pending) == before && !receipt.Done()
	wake, crowded := c.Queue(front.Reply{Receipt: receipt}), c.Crowded()
	c.mu.Unlock()
	if wake {
		c.Wake()
	}
	c.srv.broker.Pace(&c.publisher)
	if crowded && err == nil {
		return c.AwaitDrain(&c.mu)
	}
	return err
}

func (c *conn) connect(f *frame.Frame) error {
	if f.Command != "CONNECT" && f.Command != "STOMP" {
		return errors.New("the first frame must be CONNECT")
	}
	offered := "," + strings.ReplaceAll(cmp.Or(f.Get("accept-version"), "1.0"), " ", "") + ","
	version := frame.V12
	for ; !strings.Contains(offered, ","+version.String()+","); version-- {
		if version == frame.V10 {
			return errors.New("no version in accept-version is one of 1.0, 1.1 and 1.2")
		}
	}
	sends, wants, err := parseHeartBeat(cmp.Or(f.Get("heart-beat"), "0,0"))
	if err != nil {
		return err
	}
	pass, err := front.Admit(c.door, c.link, auth.Credentials{User: f.Get("login"), Password: f.Get("passcode"), Client: f.Get("client-id")})
	if err != nil {
		return err
	}
	c.publisher.Who, c.writes = &pass.Principal, pass.Checker(&pass.Principal, auth.Write)
	answer := frame.Frame{Command: "CONNECTED", Headers: []frame.Header{
		{Key: "version", Value: version.String()}, {Key: "session", Value: c.id}, {Key: "server", Value: c.srv.opts.Product},
	}}
	if version != frame.V10 {
		answer.Headers = append(answer.Headers, frame.Header{Key: "heart-beat", Value: fmt.Sprintf("%d,%d", wants.Milliseconds(), sends.Milliseconds())})
		c.silence = 2 * sends
	}
	c.in.Limit, c.in.Version = c.srv.opts.MaxFrameSize, version
	c.link.SetReadDeadline(time.Time{})
	err = c.transact(func(*broker.Tx) error {
		c.connected, c.version, c.pass = true, version, pass
		c.Pending = answer.Append(c.Pending, frame.V10)
		return nil
	})
	if c.connected {
		if pass.Hold(c); version != frame.V10 && wants > 0 {
			c.keepBeating(wants * 4 / 5)
		}
	}
	return err
}

func parseHeartBeat(text string) (sends, wants time.Duration, err error) {
	first, second, _ := strings.Cut(text, ",")
	interval := func(text string) time.Duration {
		millis, bad := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
		if err = cmp.Or(err, bad); millis == 0 {
			return 0
		}
		return max(time.Duration(millis)*time.Millisecond, minBeat)
	}
	if sends, wants = interval(first), interval(second); err != nil {
		return 0, 0, fmt.Errorf("heart-beat must be two numbers of milliseconds, such as 10000,10000, not %.40q", text)
	}
	return sends, wants, nil
}

// keepBeating has the writer send something whenever it has been silent for so long.
func (c *conn) keepBeating(every time.Duration) {
	wait := every - (time.Since(c.since) - time.Duration(c.wrote.Load()))
	if wait <= 0 {
		c.beat.Store(true)
		c.Wake()
		wait = every
	}
	time.AfterFunc(wait, func() {
		select {
		case <-c.finished:
		default:
			c.keepBeating(every)
		}
	})
}
