// Command bench measures Weir beside other brokers, in one run, and prints the
// results as Markdown. Every run is checked for loss and order.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"weir/internal/load"
)

// bench is the settings of a run.
type bench struct {
	stage
	weir, mosquitto peer
	binary          string // Weir's
	installed       string
	readings        load.Readings
	duration        time.Duration
	scale           float64
	runs            int
	rounds          int // numbers the queues and topics on brokers that stay up
	report          report
}

// table is rows that the same peers take part in.
type table struct {
	title string
	peers []peer // Weir first
	rows  []row
	// optional tables run only when -rows picks them.
	optional bool
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := &bench{readings: load.NewReadings(readingSize)}
	flag.StringVar(&b.binary, "weir", "bin/weir", "the Weir binary")
	mosquitto := flag.String("mosquitto", "mosquitto", "the Mosquitto binary")
	flag.StringVar(&b.installed, "installed", "bin/peers", "where test/peers/install and install-bench have put Artemis, Classic, NATS and rumqttd")
	rows := flag.String("rows", "", "a regular expression for the rows to run, matched against TABLE: ROW (default: all but the table Breadth)")
	peers := flag.String("peers", "", "a regular expression for the peers to measure beside Weir")
	alone := flag.Bool("alone", false, "measure Weir only")
	parent := flag.String("dir", "", "where the data folders go (default: the temporary folder, which should be on a real disk)")
	chart := flag.String("chart", "", "write an SVG chart of the rows that have a target to this `file`")
	raw := flag.String("csv", "", "write each figure of each run, with every broker's costs, to this `file`")
	flag.DurationVar(&b.duration, "time", 2*time.Second, "how long each run publishes")
	flag.IntVar(&b.runs, "runs", 3, "runs of each rate, of which the median counts")
	flag.Float64Var(&b.scale, "scale", 1, "multiplies the sizes of backlogs, and the numbers of topics, subscriptions and idle clients")
	flag.DurationVar(&b.patience, "patience", 2*time.Second, "how long a peer may stand still before it has failed a row")
	flag.StringVar(&b.cpus, "cpus", "", "keep the measured broker to this `list` of cores, as taskset takes it")
	flag.DurationVar(&b.syncDelay, "sync", 0, "make each fsync, fdatasync and msync of the measured broker this much slower")
	var given []peer
	flag.Func("peer", "another broker: flashmq, nanomq, nats or rumqttd=PATH, or NAME=COMMAND with {host} and {port} in it", func(text string) error {
		more, err := parsePeer(text)
		given = append(given, more...)
		return err
	})
	flag.Parse()
	if b.runs < 1 || b.scale <= 0 || b.duration <= 0 || flag.NArg() > 0 {
		return errors.New("-runs, -scale and -time are above 0, and there are no arguments but flags")
	}
	if *alone {
		*peers = "^$"
	}
	wantedRows, rowsErr := regexp.Compile("(?i)" + *rows)
	wantedPeers, peersErr := regexp.Compile("(?i)" + *peers)
	b.binary, b.installed = located(b.binary), located(b.installed)
	b.weir, b.mosquitto = weirPeer(b.binary, ""), mosquittoPeer(located(*mosquitto))
	if err = errors.Join(rowsErr, peersErr); err == nil {
		err = b.open(*parent)
	}
	if err != nil {
		return err
	}
	defer b.close()
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM) // it lasts as long as the process
	context.AfterFunc(interrupted, func() { b.close(); os.Exit(1) })

	b.describe()
	for _, t := range b.tables(given) {
		t.rows = slices.DeleteFunc(t.rows, func(r row) bool { return !wantedRows.MatchString(t.title + ": " + r.name) })
		t.peers = slices.DeleteFunc(t.peers, func(p peer) bool { return !p.isWeir() && !wantedPeers.MatchString(p.name) })
		if len(t.rows) > 0 && (!t.optional || *rows != "") {
			err = errors.Join(err, b.runTable(t), b.report.save(*chart, *raw))
		}
	}
	return err
}

// located makes a path absolute, as brokers run in folders of their own. A bare name is left for PATH.
func located(path string) string {
	if absolute, err := filepath.Abs(path); err == nil && strings.Contains(path, "/") {
		return absolute
	}
	return path
}

func (b *bench) describe() {
	fmt.Printf("%d cores, %s/%s; each rate is the median of %d runs of %v", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, b.runs, b.duration)
	if b.cpus != "" {
		fmt.Printf("; brokers are kept to core %s", b.cpus)
	}
	if b.syncDelay > 0 {
		fmt.Printf("; each sync takes %v more", b.syncDelay)
	}
	fmt.Println()
}

func (b *bench) tables(given []peer) []table {
	all := func() []peer { return slices.Concat([]peer{b.weir, b.mosquitto}, given, installedPeers(b.installed)) }
	return []table{
		{title: "Speed", peers: all(), rows: slices.Concat(b.streamRows(), b.fillRows(), b.latencyRows())},
		{title: "Footprint", peers: all(), rows: b.idleRows()},
		{title: "Bridges", peers: []peer{b.weir, b.mosquitto, artemisPeer(b.installed, "")}, rows: b.drainRows()},
		{title: "Weir alone", peers: []peer{b.weir}, rows: slices.Concat(b.storeRows(), b.sensorRows())},
		{title: "STOMP and HTTP", peers: b.stompPeers(), rows: b.stompRows()},
		{title: "Breadth", optional: true, peers: slices.DeleteFunc(all(), func(p peer) bool { return p.guarded == nil }), rows: b.breadthRows()},
		{title: "Breadth, backlogs", optional: true, peers: []peer{b.weir}, rows: b.backlogRows()},
	}
}

// scaled returns a size under -scale, and how a row's name writes it.
func (b *bench) scaled(n int) (int, string) {
	n = max(1, int(float64(n)*b.scale))
	if n >= 1_000_000 {
		return n, format(float64(n))
	}
	return n, humanize.Comma(int64(n))
}
