package weir

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"weir/bridge"
	"weir/internal/safefile"
)

const (
	lastGoodFile = "last-good-config"
	// steadyUplink is how long a link must have lasted to count as working.
	steadyUplink = time.Second / 2
)

// snapshot is a configuration to return to: its text, and its bridges' files.
// Users, rights and the listeners' certificates are always read afresh, so that
// going back lets in nobody who has been shut out since.
type snapshot struct {
	Fingerprint string            `json:"fingerprint"`
	Text        []byte            `json:"text"`
	Files       map[string][]byte `json:"files"`
	Bridged     bool              `json:"bridged"`
}

// lastGood is what the data folder keeps of configurations.
type lastGood struct {
	// Good is the last under which the uplink worked, or the first that ran.
	Good *snapshot `json:"good"`
	// Deadline ends a trial, on the broker's clock.
	Deadline int64 `json:"deadline,omitempty"`
	// Within is how long the last trial was.
	Within time.Duration `json:"within,omitempty"`
	// Rejected is the fingerprint of the files that failed theirs.
	Rejected string `json:"rejected,omitempty"`
	// Refused is the fingerprint of a text that a reload has refused, and Ran what ran on.
	Refused string    `json:"refused,omitempty"`
	Ran     *snapshot `json:"ran,omitempty"`
}

func fingerprint(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(sum, "%d %s", len(part), part) // a hash takes everything
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (p *plan) snapshot() *snapshot {
	s := &snapshot{Text: p.text, Files: map[string][]byte{}, Bridged: len(p.bridges) > 0}
	parts := [][]byte{s.Text}
	for i, b := range p.bridges {
		parts = append(parts, []byte(b.fingerprint))
		for _, path := range p.config.Bridges[i].paths() {
			if *path != "" && !strings.HasPrefix(*path, credentialPrefix) { // systemd keeps those off the disk
				s.Files[*path] = p.files[*path]
			}
		}
	}
	s.Fingerprint = fingerprint(parts...)
	return s
}

func readLastGood(dir string) (kept lastGood, err error) {
	data, err := os.ReadFile(filepath.Join(dir, lastGoodFile))
	if err == nil {
		err = json.Unmarshal(data, &kept)
	}
	return kept, err
}

func (g *Gateway) setLastGood(next lastGood) error {
	if next == g.kept {
		return nil
	}
	data, _ := json.Marshal(next) // it always encodes
	err := safefile.Replace(filepath.Join(g.dir, lastGoodFile), data, 0o600)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.kept = next; err != nil {
		return fmt.Errorf("storing the last good configuration: %w", err)
	}
	return nil
}

// resume returns the plan to start on: the one given, unless it has failed a trial.
func (g *Gateway) resume(p *plan) *plan {
	var err error
	if g.kept, err = readLastGood(g.dir); err == nil && g.kept.Good != nil && g.source.Path != "" && g.kept.Rejected == p.fingerprint {
		var good *plan
		if good, err = g.goodPlan(g.source, p); err == nil {
			g.log.Warn("the configuration failed its trial, so the last good one runs")
			g.fellBack = true
			return good
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		g.log.Error("the last good configuration cannot be used", "error", err)
	}
	if g.kept.Good == nil || g.source.Path == "" {
		g.kept = lastGood{}
	}
	return p
}

// goodPlan returns the last good configuration, but with p's say on who gets in.
// If that no longer stands, as when a file that it names has gone, it returns p
// with the last good bridges.
func (g *Gateway) goodPlan(source Source, p *plan) (*plan, error) {
	good, err := source.adjusted(func(c *Config) { c.admitAs(&p.config.Config) }).plan(g.kept.Good, p)
	if err == nil {
		err = good.needsRestart(p)
	}
	if err != nil && good.config != nil {
		mixed := p.config.Config
		mixed.Bridges = good.config.Bridges
		good, err = fixed(mixed).plan(&snapshot{Files: g.kept.Good.Files}, p)
	}
	if err == nil && source.Path != "" {
		good.stamps[source.Path] = p.stamps[source.Path]
	}
	return good, err
}

// admitAs keeps an earlier configuration from letting in anybody whom a later one shuts out.
func (c *Config) admitAs(later *Config) {
	c.Auth = later.Auth
	for i, l := range c.Listeners {
		if j := slices.IndexFunc(later.Listeners, func(other ListenerConfig) bool { return other.URL == l.URL }); j >= 0 {
			c.Listeners[i] = later.Listeners[j]
		} else if l.AllowAnonymous != nil && *l.AllowAnonymous {
			c.Listeners[i].AllowAnonymous = nil
		}
	}
}

// noteRefusal lets the gateway start on what it runs now, should the power go while its file has a mistake.
func (g *Gateway) noteRefusal(text []byte) {
	if next := g.kept; text != nil && g.plan.config.path != "" && next.Refused != fingerprint(text) {
		next.Refused, next.Ran = fingerprint(text), g.plan.snapshot()
		_ = g.setLastGood(next) // or the start names the mistake
	}
}

// despite returns the plan that was running when a reload refused the text that p failed on, or nil.
func (s Source) despite(p *plan) *plan {
	kept, _ := readLastGood(s.GuessDataDir()) // or there is none
	if p.text == nil || kept.Ran == nil || kept.Refused != fingerprint(p.text) {
		return nil
	}
	ran, err := s.plan(kept.Ran, nil)
	if kept.Rejected != "" || err != nil { // a rollback takes its logins from the file
		return nil
	}
	maps.Copy(ran.stamps, p.stamps)
	return ran
}

// applyOrFallBack applies what has been read, unless that has failed a trial and is not being given another.
func (g *Gateway) applyOrFallBack(source Source, p *plan, opts ReloadOptions) (err error) {
	if source.Path == "" && opts.ConfirmWithin > 0 {
		return errors.New("a trial needs a configuration file")
	}
	if g.kept.Rejected != "" && opts == (ReloadOptions{}) && g.kept.Rejected == p.fingerprint {
		if p, err = g.goodPlan(source, p); err != nil {
			return err
		}
		return g.apply(p)
	}
	// The deadline is on disk before the change, which may be the last thing that the box does.
	if g.kept.Deadline == 0 && g.kept.Rejected == "" && p.fingerprint != g.plan.fingerprint && g.uplinkWorks(true) {
		_ = g.setLastGood(lastGood{Good: g.plan.snapshot()}) // it holds in memory either way
	}
	before := g.kept
	if err = g.setLastGood(g.trialOf(p, opts)); err == nil || g.kept.Deadline == before.Deadline {
		err = g.apply(p)
	}
	if err != nil {
		_ = g.setLastGood(before) // it holds in memory either way
	}
	return err
}

// trialOf returns what to keep while a plan that has just been read runs.
func (g *Gateway) trialOf(p *plan, opts ReloadOptions) lastGood {
	if p.config.path == "" {
		return g.kept
	}
	next, now, within := lastGood{Good: g.kept.Good, Deadline: g.kept.Deadline, Within: g.kept.Within}, p.snapshot(), time.Duration(opts.ConfirmWithin)
	if within == 0 && next.Deadline == 0 { // after a trial that failed, the next change is on trial too
		within = max(p.confirmWithin, g.plan.confirmWithin, next.Within)
	}
	switch {
	case next.Good != nil && next.Good.Fingerprint == now.Fingerprint:
		next = lastGood{Good: next.Good}
	case next.Good == nil, opts.Confirm, within == 0 && next.Deadline == 0 && !now.Bridged && !next.Good.Bridged:
		next = lastGood{Good: now}
	case within > 0:
		next.Deadline, next.Within = g.broker.Now()+within.Milliseconds(), within
	}
	return next
}

// uplinkWorks reports whether every bridge has got messages through. If idle is
// set it is enough that one is connected, with nothing to send and nothing refused.
func (g *Gateway) uplinkWorks(idle bool) bool {
	bridges := g.Bridges()
	return len(bridges) > 0 && g.source.Path != "" && !slices.ContainsFunc(bridges, func(b bridge.Status) bool {
		quiet := b.Waiting == 0 && b.Error == "" && time.Since(b.Since) >= steadyUplink
		return b.State != bridge.Connected || b.Sent == 0 && (!quiet || !idle && len(b.Routes) > 0)
	})
}

// reviewTrial takes the running configuration as good once its uplink works, and goes back if its time is up.
func (g *Gateway) reviewTrial() {
	kept := g.kept
	if kept.Good == nil || kept.Rejected != "" || g.source.Path == "" || kept.Good.Fingerprint == g.plan.fingerprint {
		return
	}
	var err error
	switch due := kept.Deadline != 0 && g.broker.Now() >= kept.Deadline; {
	case g.uplinkWorks(due):
		if err = g.setLastGood(lastGood{Good: g.plan.snapshot(), Refused: kept.Refused, Ran: kept.Ran}); kept.Deadline != 0 {
			g.log.Info("the uplink works, so the new configuration is confirmed")
		}
	case due:
		g.log.Error("the uplink has not worked in time: returning to the last good configuration")
		failed := g.plan
		good, planErr := g.goodPlan(g.source, failed)
		if err = planErr; err == nil {
			err = g.apply(good)
		}
		if err != nil { // a port may be free, or a file back, in a while
			kept.Deadline = g.broker.Now() + time.Minute.Milliseconds()
		} else {
			kept = lastGood{Good: kept.Good, Within: kept.Within, Rejected: failed.fingerprint}
		}
		err = errors.Join(err, g.setLastGood(kept))
	}
	if err != nil {
		g.log.Error("a trial of the configuration could not be ended", "error", err)
	}
}

// ReloadStatus returns how the running configuration stands to its files.
func (g *Gateway) ReloadStatus() ReloadStatus {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.reloaded
	if s.RolledBack = g.kept.Rejected != ""; g.kept.Deadline != 0 {
		s.TrialSeconds = new(max(0, float64(g.kept.Deadline-g.broker.Now())/1000))
	}
	return s
}
