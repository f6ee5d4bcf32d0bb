package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// measure is one run of a row on one peer.
type measure func(p peer) ([]float64, error)

// row is one measurement, or several from one run.
type row struct {
	name string
	// also names the figures after the first.
	also []string
	// lowest is set if less is better, and once if one run is enough.
	lowest, once bool
	// costed is set if the figures end with those of costNames.
	costed bool
	// long gives a peer a minute.
	long bool
	// goal is for the first figure, or for all if it is a group's.
	goal    goal
	measure measure
}

// goal is how many times better than something else Weir means to be.
type goal struct {
	// label names it in the chart. Rows with the same label are a group.
	label string
	times float64
	group bool
	// It is set against the best peer, unless peer names one, or row an earlier row, whose best figure counts.
	peer, row string
	// versus then names that, for the reader.
	versus string
}

// errNotApplicable leaves a peer's cell empty.
var errNotApplicable = errors.New("not applicable")

// outcome is what one peer made of a row.
type outcome struct {
	peer    string
	runs    [][]float64
	failure error
}

func (o outcome) ok() bool { return o.failure == nil && len(o.runs) > 0 }

func (o outcome) median(figure int) float64 {
	var values []float64
	for _, figures := range o.runs {
		values = append(values, figures[figure])
	}
	return median(values)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// lead returns how many times better one figure is than another.
func (r row) lead(value, other float64) float64 {
	if r.lowest {
		return other / value
	}
	return value / other
}

// best returns the outcome that is best in a figure, if any did not fail.
func (r row) best(outcomes []outcome, figure int) (best outcome) {
	for _, o := range outcomes {
		if o.ok() && (!best.ok() || r.lead(o.median(figure), best.median(figure)) > 1) {
			best = o
		}
	}
	return best
}

// runTable measures and prints a table. Only Weir's failure is an error.
func (b *bench) runTable(t table) (err error) {
	defer b.dismiss()
	start := time.Now()
	b.report.begin(t)
	for _, r := range t.rows {
		outcomes := b.runRow(r, t.peers)
		b.report.add(r, outcomes)
		for i, o := range outcomes {
			if o.failure != nil && !errors.Is(o.failure, errNotApplicable) {
				if fmt.Fprintf(os.Stderr, "%s, %s: %v\n", o.peer, r.name, o.failure); i == 0 {
					err = errors.Join(err, fmt.Errorf("%s failed: %s", o.peer, r.name))
				}
			}
		}
	}
	b.report.end()
	fmt.Fprintf(os.Stderr, "%s took %v\n", t.title, time.Since(start).Round(time.Second))
	return err
}

// runRow has the peers take turns. One that has failed is not run again, and nor
// is one that is three times behind the best of them.
func (b *bench) runRow(r row, peers []peer) []outcome {
	outcomes, limit := make([]outcome, len(peers)), 3*(b.duration+b.patience)
	if r.long {
		limit = max(limit, time.Minute)
	}
	for run := 0; run < b.runs && (run == 0 || !r.once); run++ {
		best := r.best(outcomes[1:], 0)
		for i, p := range peers {
			o := &outcomes[i]
			if o.peer, p.measured = p.name, true; !p.isWeir() {
				p.limit = limit
			}
			if run == 0 || o.ok() && (p.isWeir() || r.lead(best.median(0), o.median(0)) < 3) {
				figures, err := r.measure(p)
				o.runs, o.failure = append(o.runs, figures), err
			}
		}
	}
	return outcomes
}
