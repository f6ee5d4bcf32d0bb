package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// report prints the tables as they are measured, and keeps what the files need.
type report struct {
	// compared and aimed say whether the table under way has peers, and goals.
	compared, aimed bool
	costs           [][]string
	best            map[string]float64 // by row, with Weir's
	scores          []score
	records         [][]string
}

// score is how many times better Weir was than what a goal is set against.
type score struct {
	goal
	times float64
}

func printRow(cells ...string) {
	fmt.Println(strings.ReplaceAll("| "+strings.Join(cells, " | ")+" |", "|  ", "| "))
}

func printHead(cells ...string) {
	fmt.Println()
	printRow(cells...)
	fmt.Println("|" + strings.Repeat("---|", len(cells)))
}

func format(value float64) string {
	if value < 999.5 {
		rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64) // it is a number
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	scaled, prefix := humanize.ComputeSI(value * 1.0005) // so that 999.6k is 1M
	return format(scaled/1.0005) + prefix
}

func (p *report) begin(t table) {
	p.compared, p.costs = len(t.peers) > 1, nil
	p.aimed = p.compared && slices.ContainsFunc(t.rows, func(r row) bool { return r.goal.times > 0 })
	head := []string{"Row"}
	for _, peer := range t.peers {
		head = append(head, peer.name)
	}
	if p.compared {
		head = append(head, "Weir / best peer")
	}
	if p.aimed {
		head = append(head, "Target")
	}
	fmt.Printf("\n## %s\n", t.title)
	for _, peer := range t.peers {
		if peer.reorders {
			fmt.Printf("\n%s does not always keep the order, so it is checked only for loss.\n", peer.name)
		}
	}
	printHead(head...)
}

func (p *report) add(r row, outcomes []outcome) {
	names, weir := append([]string{r.name}, r.also...), outcomes[0]
	for figure, name := range names {
		cells := []string{name}
		for _, o := range outcomes {
			switch {
			case o.ok():
				cells = append(cells, format(o.median(figure)))
			case errors.Is(o.failure, errNotApplicable):
				cells = append(cells, "")
			default:
				cells = append(cells, "failed")
			}
		}
		if best := r.best(outcomes[1:], figure); weir.ok() && best.ok() && best.median(figure) != 0 {
			cells = append(cells, fmt.Sprintf("%.2f", weir.median(figure)/best.median(figure)))
		} else if p.compared {
			cells = append(cells, "")
		}
		if p.aimed {
			cells = append(cells, p.judge(r, outcomes, figure))
		}
		printRow(cells...)
	}
	if best := r.best(outcomes, 0); best.ok() {
		if p.best == nil {
			p.best = map[string]float64{}
		}
		p.best[r.name] = best.median(0)
	}
	if r.costed {
		p.addCosts(r, weir, r.best(outcomes[1:], 0))
		names = append(names, costNames()...)
	}
	for _, o := range outcomes {
		for run := 0; o.ok() && run < len(o.runs); run++ {
			for figure, name := range names {
				p.records = append(p.records, []string{r.name, name, o.peer, strconv.Itoa(run + 1), fmt.Sprintf("%.6g", o.runs[run][figure])})
			}
		}
	}
}

// judge scores a figure against its goal, and returns the cell that says how it went.
func (p *report) judge(r row, outcomes []outcome, figure int) string {
	g := r.goal
	if g.times == 0 || figure > 0 && !g.group {
		return ""
	}
	other := p.best[g.row]
	rivals := slices.DeleteFunc(slices.Clone(outcomes[1:]), func(o outcome) bool { return !strings.HasPrefix(o.peer, g.peer) })
	if best := r.best(rivals, figure); best.ok() && g.row == "" {
		other = best.median(figure)
	}
	if other == 0 {
		return ""
	}
	s := score{goal: g} // a failure scores 0
	if outcomes[0].ok() {
		s.times = r.lead(outcomes[0].median(figure), other)
	}
	p.scores = append(p.scores, s)
	if g.peer+g.row != "" {
		return fmt.Sprintf("%s× %s: %s at %s", format(g.times), g.versus, s.verdict(), format(s.times))
	}
	return fmt.Sprintf("%s×: %s", format(g.times), s.verdict())
}

func (s score) met() bool { return s.times >= s.goal.times }

func (s score) verdict() string { return map[bool]string{true: "met", false: "missed"}[s.met()] }

func (p *report) addCosts(r row, weir, best outcome) {
	name, _, _ := strings.Cut(r.name, ": ")
	cells := []string{name, cmp.Or(best.peer, "none")}
	for i := range costNames() {
		var pair []string
		for _, o := range []outcome{weir, best} {
			if o.ok() {
				pair = append(pair, format(o.median(1+len(r.also)+i)))
			}
		}
		cells = append(cells, strings.Join(pair, " / "))
	}
	if weir.ok() {
		p.costs = append(p.costs, cells)
	}
}

func (p *report) end() {
	if len(p.costs) > 0 {
		fmt.Println("\nCosts, as Weir / the row's fastest peer. CPU and bytes are for each message that the rate counts.")
		printHead(append([]string{"Row", "Fastest peer"}, costNames()...)...)
	}
	for _, cells := range p.costs {
		printRow(cells...)
	}
}

// save writes the files that have a path, with all that has been measured so far.
func (p *report) save(chartPath, csvPath string) (err error) {
	if chartPath != "" {
		err = os.WriteFile(chartPath, chart(p.scores), 0o644)
	}
	if csvPath != "" {
		var text bytes.Buffer
		head := [][]string{{"row", "figure", "broker", "run", "value"}}
		err = errors.Join(err, csv.NewWriter(&text).WriteAll(append(head, p.records...)), os.WriteFile(csvPath, text.Bytes(), 0o644))
	}
	return err
}
