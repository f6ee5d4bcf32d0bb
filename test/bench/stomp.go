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
func stompPeers(weirPath, installed string) []peer {
	weir := func(dir, _ string) (*rig.Process, error) {
		address := rig.FreeAddress()
		config := fmt.Sprintf("[storage]\ndir = \"data\"\n[[listener]]\nurl = \"stomp://%s\"\n[[listener]]\nurl = \"http://%s\"", address, httpAddress(address))
		return rig.NewProcess(dir, address, config, weirPath, "serve", "--config")
	}
	return []peer{
		{name: "Weir", prepare: weir},
		{name: "Artemis 2.40.0", prepare: func(dir, _ string) (*rig.Process, error) { return rig.NewArtemis(installed, dir) }},
		{name: "ActiveMQ Classic 6.3.3", prepare: func(dir, _ string) (*rig.Process, error) { return rig.NewClassic(installed, dir) }},
	}
}

// httpAddress returns where the Weir at a STOMP address serves HTTP.
func httpAddress(address string) string {
	return address[:len(address)-5] + "1" + address[len(address)-4:]
}

// standing gives a measurement a queue of its own, on a broker that stays up.
func (b *bench) standing(measure func(address, queue string) ([]float64, error)) func(peer) ([]float64, error) {
	warmed := map[string]bool{}
	return func(p peer) (_ []float64, err error) {
		if b.running[p.name] == nil {
			if b.running[p.name], err = b.start(p, ""); err != nil {
				return nil, err
			}
		}
		for ; ; warmed[p.name] = true {
			b.queues++
			if figures, err := measure(b.running[p.name].Address, fmt.Sprint("/queue/q", b.queues)); warmed[p.name] || err != nil {
				return figures, err
			}
		}
	}
}

func (b *bench) stompRows() (rows []row) {
	for _, window := range []int{1000, 0} {
		for _, size := range []int{32, 1 << 10, 32 << 10} {
			s := stompStream{load.Sending{Readings: load.NewReadings(size), Window: min(window, (2<<20)/size)}, min(250, (512<<10)/size), b.duration}
			name := fmt.Sprintf("STOMP, %s, %s", map[bool]string{true: "persistent with receipts", false: "transient"}[window > 0], humanize.IBytes(uint64(size)))
			rows = append(rows,
				row{name: name + ", fill: messages/s", also: []string{name + ", drain: messages/s"}, measure: b.standing(s.fillThenDrain)},
				row{name: name + ", both at once: messages/s", measure: b.standing(s.both)})
		}
	}
	return append(rows,
		row{name: "Selector that takes 1 in 100 of a backlog of 100,000: messages passed/s", once: true, measure: b.standing(selective)},
		row{name: "HTTP, 16 clients, POST: messages/s", also: []string{"HTTP, 16 clients, GET and acknowledge: messages/s"}, measure: weirOnly(b.standing(b.http))})
}

type stompStream struct {
	load.Sending
	step     int
	duration time.Duration
}

func (s stompStream) send(address, queue string, more func(uint64) bool) (uint64, error) {
	conn, err := load.DialStomp(address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	// A broker that has stopped reading has failed the row.
	_ = conn.SetDeadline(time.Now().Add(s.duration + 6*stuck))
	s.Destination = queue
	return conn.Send(s.Sending, s.step, more)
}

// consume starts a subscriber, and returns what stops it.
func (c *crowd) consume(address, headers string, take func(*load.Checker, []byte)) (stop func(), err error) {
	conn, err := load.DialStomp(address)
	if err != nil {
		return nil, err
	}
	checker := &load.Checker{}
	c.checkers = append(c.checkers, checker)
	go conn.Consume(headers+subscription, func(body []byte) { //nolint:errcheck // await finds what is missing
		checker.Lock()
		defer checker.Unlock()
		take(checker, body)
	}, &c.Delivered)
	return func() { _ = conn.Close() }, nil
}

func (s stompStream) fillThenDrain(address, queue string) ([]float64, error) {
	// Peers keep transient messages in memory, so the backlog is bounded.
	most, start := uint64((128<<20)/(len(s.Readings.Append(nil, 0, 0))+1<<10)), time.Now()
	sent, err := s.send(address, queue, func(n uint64) bool { return n < most && time.Since(start) < s.duration })
	if err != nil {
		return nil, err
	}
	filled, c := time.Now(), &crowd{}
	stop, err := c.consume(address, "destination:"+queue+"\n", (*load.Checker).Take)
	if err != nil {
		return nil, err
	}
	defer stop()
	err = c.await(sent)
	return []float64{float64(sent) / filled.Sub(start).Seconds(), float64(sent) / time.Since(filled).Seconds()}, err
}

func (s stompStream) both(address, queue string) ([]float64, error) {
	c := &crowd{}
	stop, err := c.consume(address, "destination:"+queue+"\n", (*load.Checker).Take)
	if err != nil {
		return nil, err
	}
	defer stop()
	start := time.Now()
	sent, err := s.send(address, queue, func(n uint64) bool {
		return rig.Within(stuck, func() bool { return n <= c.Delivered.Load()+uint64(6*s.step) }) && time.Since(start) < s.duration
	})
	if err == nil {
		err = c.await(sent)
	}
	return []float64{float64(sent) / time.Since(start).Seconds()}, err
}

func selective(address, queue string) ([]float64, error) {
	const backlog, every = 100_000, 100
	s := stompStream{load.Sending{Readings: load.NewReadings(readingSize)}, 250, 0}
	s.Header = func(n uint64) string { return fmt.Sprintf("line:line-%d\n", n%every) }
	if _, err := s.send(address, queue, func(n uint64) bool { return n < backlog }); err != nil {
		return nil, err
	}
	c, start := &crowd{}, time.Now()
	stop, err := c.consume(address, "destination:"+queue+"\nselector:line = 'line-99'\n", func(checker *load.Checker, body []byte) {
		if _, n, _ := load.Parse(body); n == checker.Distinct*every+every-1 {
			checker.Distinct++
		} else {
			checker.Skips++
		}
	})
	if err != nil {
		return nil, err
	}
	defer stop()
	err = c.await(backlog / every)
	return []float64{backlog / time.Since(start).Seconds()}, err
}

func (b *bench) http(address, queue string) ([]float64, error) {
	const clients = 16
	base, client := "http://"+httpAddress(address), &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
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
	path, reading, end := "/api/message?destination="+queue, load.NewReadings(readingSize).Append(nil, 0, 0), time.Now().Add(b.duration)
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
