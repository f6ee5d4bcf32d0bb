package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"time"

	"weir/broker/admin"
	"weir/internal/load"
)

// backlogRows time what only a queue broker does, on deep queues.
func (b *bench) backlogRows() []row {
	million, many := b.scaled(1_000_000)
	queue := func(use func(on broker, queue string, count uint64) ([]float64, error)) measure {
		return func(p peer) ([]float64, error) {
			p.prepare = b.stompPeers()[0].prepare
			return b.with(p, "", func(on broker) ([]float64, error) {
				figures, err := use(on, "jobs", uint64(million))
				peak, peakErr := on.PeakRSS()
				return append(figures, float64(peak)/mib), cmp.Or(err, peakErr)
			})
		}
	}
	const peak = "That run: peak RSS in MiB"
	deep, manyMore := b.scaled(10_000_000)
	return []row{
		{name: "Selector that takes 1 in 100 of a backlog of " + many + ": messages passed/s", also: []string{peak}, once: true, measure: queue(b.selective)},
		{name: "Filling a backlog of " + many + " with ten priorities: messages/s", also: []string{"Draining it, highest first: messages/s", peak}, once: true, measure: queue(b.prioritized)},
		{name: "Scheduling " + many + " messages: messages/s", also: []string{"From when the last is due until all have come: ms", peak}, once: true, measure: queue(b.scheduled)},
		{
			name: "Browse, the first page of a backlog of " + manyMore + ": ms", once: true,
			also:    []string{"Browse it all, for a selector that matches none: messages/s", "Export it: messages/s", "Move it: messages/s", "Purge it: messages/s", peak},
			measure: b.mqtt(func(on broker) ([]float64, error) { return b.managed(on, deep) }),
		},
	}
}

// fillQueue sends so many persistent readings with a header each, and returns their rate.
func (b *bench) fillQueue(on broker, queue string, count uint64, window int, header func(n uint64) string) (float64, error) {
	s := stompStream{load.Sending{Readings: b.readings, Window: window, Header: header}, stompStep(count), 0}
	start := time.Now()
	_, err := s.send(on, queue, func(n uint64) bool { return n < count })
	return float64(count) / time.Since(start).Seconds(), err
}

// stompStep returns a step that divides a count.
func stompStep(count uint64) int {
	step := 250
	for count%uint64(step) != 0 {
		step--
	}
	return step
}

// inOrder holds the i-th delivery to be the reading that expected names.
func inOrder(expected func(i uint64) uint64) func(*load.Checker, []byte) {
	return func(checker *load.Checker, body []byte) {
		if _, n, _ := load.Parse(body); n == expected(checker.Distinct) {
			checker.Distinct++
		} else {
			checker.Skips++
		}
	}
}

func (b *bench) selective(on broker, queue string, count uint64) ([]float64, error) {
	const every = 100
	if _, err := b.fillQueue(on, queue, count, 0, func(n uint64) string { return fmt.Sprintf("line:line-%d\n", n%every) }); err != nil {
		return nil, err
	}
	took, err := on.takeQueue(queue, "selector:line = 'line-99'\n", count/every, &load.Checker{}, inOrder(func(i uint64) uint64 { return i*every + every - 1 }))
	return []float64{float64(count) / took.Seconds()}, err
}

func (b *bench) prioritized(on broker, queue string, count uint64) ([]float64, error) {
	each := max(count/10, 1)
	rate, err := b.fillQueue(on, queue, 10*each, 1000, func(n uint64) string { return fmt.Sprintf("priority:%d\n", n%10) })
	if err != nil {
		return nil, err
	}
	took, err := on.takeQueue(queue, "", 10*each, &load.Checker{}, inOrder(func(i uint64) uint64 { return i%each*10 + 9 - i/each }))
	return []float64{rate, float64(10*each) / took.Seconds()}, err
}

// scheduled holds each message back for 3 to 4 s, so that they fall due in no order.
func (b *bench) scheduled(on broker, queue string, count uint64) ([]float64, error) {
	var last time.Time
	rate, err := b.fillQueue(on, queue, count, 1000, func(n uint64) string {
		due := time.Now().Add(3*time.Second + time.Duration(n*7919%1000)*time.Millisecond)
		if due.After(last) {
			last = due
		}
		return fmt.Sprintf("AMQ_SCHEDULED_TIME:%d\n", due.UnixMilli())
	})
	if err == nil {
		_, err = on.takeQueue(queue, "", count, &load.Checker{AnyOrder: true}, (*load.Checker).Take)
	}
	return []float64{rate, micros(time.Since(last)) / 1000}, err
}

// lines counts what is written to it.
type lines uint64

func (l *lines) Write(text []byte) (int, error) {
	*l += lines(bytes.Count(text, []byte("\n")))
	return len(text), nil
}

// managed times the commands that an operator runs on a backlog, and checks what each says that it did.
func (b *bench) managed(on broker, count int) ([]float64, error) {
	const session = "session/subscriber-0"
	q, err := on.offline(b.counted(count, 1))
	if err == nil {
		_, err = q.fill()
	}
	q.close()
	// run returns the seconds that a command took. Once one has failed, the rest are left out.
	run := func(out io.Writer, args ...string) float64 {
		var complaint bytes.Buffer
		cmd, start := exec.Command(b.binary, append([]string{"--config", filepath.Join(on.Dir, "config"), "queues"}, args...)...), time.Now()
		if cmd.Stdout, cmd.Stderr = out, &complaint; err == nil && cmd.Run() != nil {
			err = fmt.Errorf("weir queues %s: %s", args[0], complaint.String())
		}
		return time.Since(start).Seconds()
	}
	expect := func(what string, got, want uint64) {
		if err == nil && got != want {
			err = fmt.Errorf("%s: %d messages, and not %d", what, got, want)
		}
	}
	var page admin.Page
	var progress admin.Progress
	decoded := func(decode func([]byte) error, args ...string) float64 {
		var out bytes.Buffer
		seconds := run(&out, append(args, "--json")...)
		err = cmp.Or(err, decode(out.Bytes()))
		return seconds
	}
	asPage, asProgress := func(text []byte) error { return json.Unmarshal(text, &page) }, func(text []byte) error { return json.Unmarshal(text, &progress) }
	all, n := uint64(count), float64(count)

	figures := []float64{1000 * decoded(asPage, "browse", session)}
	expect("the first page", uint64(len(page.Messages)), min(20, all))
	figures = append(figures, n/decoded(asPage, "browse", session, "--selector", "line = 7"))
	expect("the selector saw", page.Seen, all)
	var exported lines
	figures = append(figures, n/run(&exported, "export", session, "-"))
	expect("the export", uint64(exported), all)
	run(io.Discard, "create", "elsewhere")
	figures = append(figures, n/decoded(asProgress, "move", session, "elsewhere"))
	expect("moved", progress.Done, all)
	figures = append(figures, n/decoded(asProgress, "purge", "elsewhere", "--yes"))
	expect("purged", progress.Done, all)
	peak, peakErr := on.PeakRSS()
	return append(figures, float64(peak)/mib), cmp.Or(err, peakErr)
}
