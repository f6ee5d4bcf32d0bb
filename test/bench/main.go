// Command bench measures Weir beside other brokers, in one run, and prints the
// results as Markdown. Every run is checked for loss and order.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"weir/test/rig"
)

// bench is the settings of a run.
type bench struct {
	mosquitto peer
	peers     []peer // of the table under way, Weir first
	running   map[string]*rig.Process
	queues    int
	dir       string
	duration  time.Duration
	backlog   int
	runs      int
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	b := &bench{running: map[string]*rig.Process{}}
	weirPath := flag.String("weir", "bin/weir", "the Weir binary")
	mosquittoPath := flag.String("mosquitto", "mosquitto", "the Mosquitto binary")
	installed := flag.String("installed", "bin/peers", "where test/peers/install has put the Java brokers")
	only := flag.String("rows", "", "a regular expression for the rows to run")
	alone := flag.Bool("alone", false, "measure Weir only")
	parent := flag.String("dir", "", "where the data folders go (default: the temporary folder, which should be on a real disk)")
	flag.DurationVar(&b.duration, "time", 2*time.Second, "how long each run publishes")
	flag.IntVar(&b.runs, "runs", 3, "runs of each rate, of which the median counts")
	flag.IntVar(&b.backlog, "backlog", 10_000_000, "messages in the deep backlog")
	var others []peer
	flag.Func("peer", "another broker: flashmq=PATH, or NAME=COMMAND with {host} and {port} in it", func(text string) error {
		p, err := parsePeer(text)
		others = append(others, p)
		return err
	})
	flag.Parse()
	debug.SetGCPercent(1000) // the load generator shares the cores
	wanted, err := regexp.Compile("(?i)" + *only)
	if err != nil {
		return err
	}
	for _, path := range []*string{weirPath, installed} {
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	b.mosquitto = mosquittoPeer(*mosquittoPath)
	if b.dir, err = os.MkdirTemp(*parent, "weir-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)

	defer func() {
		for _, process := range b.running {
			if process != nil {
				process.Kill()
			}
		}
	}()

	fmt.Printf("%d cores, %s/%s; each rate is the median of %d runs of %v\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, b.runs, b.duration)
	for _, table := range []struct {
		peers []peer
		rows  []row
	}{
		{append([]peer{weirPeer(*weirPath), b.mosquitto}, others...), slices.Concat(b.streamRows(), b.drainRows(*weirPath, *installed), b.otherRows(), b.sensorRows(*weirPath))},
		{stompPeers(*weirPath, *installed), b.stompRows()},
	} {
		if b.peers = table.peers; *alone {
			b.peers = b.peers[:1]
		}
		err = errors.Join(err, b.printTable(slices.DeleteFunc(table.rows, func(r row) bool { return !wanted.MatchString(r.name) })))
	}
	return err
}

func (b *bench) printTable(rows []row) (err error) {
	if len(rows) == 0 {
		return nil
	}
	fmt.Print("\n| Row |")
	for _, p := range b.peers {
		fmt.Printf(" %s |", p.name)
	}
	fmt.Printf(" Weir / best peer |\n|---|%s---|\n", strings.Repeat("---|", len(b.peers)))
	for _, r := range rows {
		err = errors.Join(err, b.print(r))
	}
	return err
}

// row is one measurement, or several from one run.
type row struct {
	name string
	// also names the figures after the first.
	also []string
	// lowest is set if less is better, and once if one run is enough.
	lowest, once bool
	measure      func(p peer) ([]float64, error)
}

// errNotApplicable leaves a peer's cell empty.
var errNotApplicable = errors.New("not applicable")

// print measures a row, with the peers taking turns. Only Weir's failure is an error.
func (b *bench) print(r row) error {
	results, failures := make([][][]float64, len(b.peers)), make([]error, len(b.peers))
	for run := 0; run < b.runs && (run == 0 || !r.once); run++ {
		for i, p := range b.peers {
			if failures[i] == nil {
				var figures []float64
				figures, failures[i] = r.measure(p)
				results[i] = append(results[i], figures)
			}
		}
	}
	for figure, name := range append([]string{r.name}, r.also...) {
		fmt.Printf("| %s |", name)
		var medians []float64
		for i := range b.peers {
			switch {
			case errors.Is(failures[i], errNotApplicable):
				fmt.Print(" |")
			case failures[i] != nil:
				fmt.Print(" failed |")
			default:
				var values []float64
				for _, figures := range results[i] {
					values = append(values, figures[figure])
				}
				medians = append(medians, median(values))
				fmt.Printf(" %s |", format(median(values)))
			}
		}
		fmt.Println(ratio(medians, r.lowest, failures[0] == nil), "|")
	}
	for i, failure := range failures[1:] {
		if failure != nil && !errors.Is(failure, errNotApplicable) {
			fmt.Fprintf(os.Stderr, "%s, %s: %v\n", b.peers[1+i].name, r.name, failure)
		}
	}
	if failures[0] != nil {
		return fmt.Errorf("%s: %w", r.name, failures[0])
	}
	return nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func ratio(medians []float64, lowest, weirRan bool) string {
	if !weirRan || len(medians) < 2 {
		return ""
	}
	best := slices.Max(medians[1:])
	if lowest {
		best = slices.Min(medians[1:])
	}
	if best == 0 {
		return ""
	}
	return fmt.Sprintf(" %.2f", medians[0]/best)
}

func format(value float64) string {
	if value < 1000 {
		return fmt.Sprintf("%.3g", value)
	}
	scaled, prefix := humanize.ComputeSI(value)
	return fmt.Sprintf("%.3g%s", scaled, prefix)
}
