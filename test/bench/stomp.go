package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"weir/internal/load"
	"weir/test/rig"
)

// subscription is as large a window as each of the brokers takes.
const subscription = "activemq.prefetchSize:2000\nconsumer-window-size:4194304\n"

// stompPeers are Weir and the Java brokers, each of which stays up for the
// whole table, so that its compiler has warmed to the work.
func (b *bench) stompPeers() []peer {
	weir := func(dir, _ string) (*rig.Process, error) {
		address := rig.FreeAddress()
		config := fmt.Sprintf("[storage]\ndir = \"data\"\n[[listener]]\nurl = \"stomp://%s\"\n[[listener]]\nurl = \"http://%s\"", address, httpAddress(address))
		return rig.NewProcess(dir, address, config, b.binary, "serve", "--config")
	}
	return []peer{
		{name: "Weir", prepare: weir},
		{name: artemisName, prepare: func(dir, _ string) (*rig.Process, error) { return rig.NewArtemis(b.installed, dir) }},
		{name: "ActiveMQ Classic 6.3.3", prepare: func(dir, _ string) (*rig.Process, error) { return rig.NewClassic(b.installed, dir) }},
	}
}

// httpAddress returns where the Weir at a STOMP address serves HTTP.
func httpAddress(address string) string {
	return address[:len(address)-5] + "1" + address[len(address)-4:]
}

func (b *bench) stompRows() (rows []row) {
	for _, window := range []int{1000, 0} {
		for _, size := range []int{32, 1 << 10, 32 << 10} {
			s := stompStream{load.Sending{Readings: load.NewReadings(size), Window: min(window, (2<<20)/size)}, min(250, (512<<10)/size), b.duration}
			name := fmt.Sprintf("STOMP, %s, %s", map[bool]string{true: "persistent with receipts", false: "transient"}[window > 0], humanize.IBytes(uint64(size)))
			twice := goal{label: "STOMP", times: 2, group: true}
			rows = append(rows,
				row{name: name + ", fill: messages/s", also: []string{name + ", drain: messages/s"}, once: true, goal: twice, measure: b.warm(s.fillThenDrain)},
				row{name: name + ", both at once: messages/s", once: true, goal: twice, measure: b.warm(s.both)})
		}
	}
	count, many := b.scaled(100_000)
	return append(rows,
		row{name: "Selector that takes 1 in 100 of a backlog of " + many + ": messages passed/s", once: true, measure: b.warm(func(on broker, queue string) ([]float64, error) {
			return b.selective(on, queue, uint64(count))
		})},
		row{name: "HTTP, 16 clients, POST: messages/s", also: []string{"HTTP, 16 clients, GET and acknowledge: messages/s"}, once: true, measure: weirOnly(b.warm(b.http))})
}

type stompStream struct {
	load.Sending
	step     int
	duration time.Duration
}

func (s stompStream) send(on broker, queue string, more func(uint64) bool) (uint64, error) {
	conn, err := load.DialStomp(on.Address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	s.Destination = "/queue/" + queue
	return conn.Send(s.Sending, s.step, func(n uint64) bool {
		_ = conn.SetDeadline(time.Now().Add(weirPatience)) // a broker that has stopped reading has failed the row
		return more(n)
	})
}

// consume starts a subscriber, and returns a crowd that counts for it, and what stops it.
func (on broker) consume(queue, headers string, checker *load.Checker, take func(*load.Checker, []byte)) (c *load.Crowd, stop func(), err error) {
	conn, err := load.DialStomp(on.Address)
	if err != nil {
		return nil, nil, err
	}
	c = on.crowd(load.Stream{})
	c.Checkers = []*load.Checker{checker}
	go conn.Consume("destination:/queue/"+queue+"\n"+headers+subscription, func(body []byte) { //nolint:errcheck // verify finds what is missing
		checker.Lock()
		defer checker.Unlock()
		take(checker, body)
	}, c.Took)
	return c, func() { _ = conn.Close() }, nil
}

// takeQueue returns how long it takes to consume so many messages.
func (on broker) takeQueue(queue, headers string, count uint64, checker *load.Checker, take func(*load.Checker, []byte)) (time.Duration, error) {
	start := time.Now()
	c, stop, err := on.consume(queue, headers, checker, take)
	if err != nil {
		return 0, err
	}
	defer stop()
	err = verify(c, count)
	return time.Since(start), err
}

func (s stompStream) fillThenDrain(on broker, queue string) ([]float64, error) {
	// Peers keep transient messages in memory, so the backlog is bounded.
	most, start := uint64((128<<20)/(s.Readings.Size()+1<<10)), time.Now()
	sent, err := s.send(on, queue, func(n uint64) bool { return n < most && time.Since(start) < s.duration })
	if err != nil {
		return nil, err
	}
	filling := time.Since(start)
	draining, err := on.takeQueue(queue, "", sent, &load.Checker{}, (*load.Checker).Take)
	return []float64{float64(sent) / filling.Seconds(), float64(sent) / draining.Seconds()}, err
}

func (s stompStream) both(on broker, queue string) ([]float64, error) {
	c, stop, err := on.consume(queue, "", &load.Checker{}, (*load.Checker).Take)
	if err != nil {
		return nil, err
	}
	defer stop()
	start := time.Now()
	sent, err := s.send(on, queue, func(n uint64) bool {
		return rig.Within(on.patience, func() bool { return n <= c.Delivered.Load()+uint64(6*s.step) }) && time.Since(start) < s.duration
	})
	if err == nil {
		err = verify(c, sent)
	}
	return []float64{float64(sent) / time.Since(start).Seconds()}, err
}

func (b *bench) http(on broker, queue string) ([]float64, error) {
	const clients = 16
	base, client := "http://"+httpAddress(on.Address), &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	defer client.CloseIdleConnections()
	call := func(method, path string, body []byte) (ack string, err error) {
		request, _ := http.NewRequest(method, base+path, bytes.NewReader(body)) // the URL is valid
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		if _, err = io.Copy(io.Discard, response.Body); response.StatusCode >= 300 {
			err = errors.New(response.Status)
		}
		return response.Header.Get("Weir-Ack"), err
	}
	var waiting atomic.Int64
	var figures []float64
	var errs [clients]error
	path, reading, end := "/api/message?destination=/queue/"+queue, b.readings.Append(nil, 0, 0), time.Now().Add(b.duration)
	for _, once := range []func() (more bool, err error){
		func() (bool, error) {
			_, err := call(http.MethodPost, path, reading)
			waiting.Add(1)
			return time.Now().Before(end), err
		},
		func() (more bool, err error) {
			if more = waiting.Add(-1) >= 0; more {
				ack, getErr := call(http.MethodGet, path, nil)
				_, ackErr := call(http.MethodPost, ack, nil)
				err = cmp.Or(getErr, ackErr)
			}
			return more, err
		},
	} {
		var running sync.WaitGroup
		start, before := time.Now(), waiting.Load()
		for i := range clients {
			running.Go(func() {
				for more := true; more && errs[i] == nil; {
					more, errs[i] = once()
				}
			})
		}
		running.Wait()
		figures = append(figures, float64(max(before, waiting.Load()))/time.Since(start).Seconds())
	}
	return figures, cmp.Or(errs[:]...)
}
