package weir

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weir/internal/pki"
	"weir/internal/wallclock"
)

const (
	// A publisher that waits for each acknowledgement sends one message a sync.
	slowSync         = 100 * time.Millisecond
	syncSamples      = 20
	syncBudget       = 3 * time.Second
	leastOutageHours = 1
	leastRoom        = 64 << 20

	setClock = "Set the clock, and keep it set with NTP (timedatectl set-ntp true) or a battery-backed clock."
)

// built returns a time that has certainly passed.
func built() time.Time {
	floor := time.UnixMilli(wallclock.Earliest)
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if at, err := time.Parse(time.RFC3339, setting.Value); setting.Key == "vcs.time" && err == nil && at.After(floor) {
				return at.Add(-24 * time.Hour) // the builder's own clock may have been off
			}
		}
	}
	return floor
}

func (f *findings) checkClock(now time.Time, status *Status) {
	shown := now.UTC().Format(time.DateTime) + " UTC"
	switch synced, known := clockIsSynced(); {
	case now.Before(built()):
		f.add(Failed, "time", setClock, "it says %s, which is before this program was made", shown)
	case status != nil && !status.Clock.State.Believed():
		f.add(Failed, "time", setClock, "it says %s, which the gateway takes to be %s: by its own count it is %s UTC",
			shown, status.Clock.State, status.Clock.Time.Format(time.DateTime))
	case !known:
		f.pass("time", "%s; the system does not say whether it is synchronised", shown)
	case !synced:
		f.add(Warning, "time", setClock, "it says %s, and nothing synchronises it: time stamps and certificates depend on it", shown)
	default:
		f.pass("time", "%s, synchronised", shown)
	}
}

// checkCertificates looks at each file that the configuration names, once.
func (f *findings) checkCertificates(c *Config) {
	seen := map[string]bool{"": true}
	once := func(path string, check func(string)) {
		if !seen[path] {
			seen[path] = true
			check(path)
		}
	}
	for _, l := range c.Listeners {
		once(l.CertFile, f.checkChain)
		once(l.ClientCAFile, f.checkRoots)
		once(l.CRLFile, f.checkLists)
		once(l.KeyFile, f.checkKey)
	}
	for _, b := range c.Bridges {
		once(b.CertFile, f.checkChain)
		once(b.CAFile, f.checkRoots)
		once(b.KeyFile, f.checkKey)
	}
}

// validity says how a certificate stands.
func validity(cert *x509.Certificate) (severity Severity, text string) {
	switch left := time.Until(cert.NotAfter); {
	case time.Now().Before(cert.NotBefore):
		return Failed, "is not valid until " + pki.Day(cert.NotBefore)
	case left < 0:
		return Failed, "expired on " + pki.Day(cert.NotAfter)
	case left < certificateNotice:
		return Warning, fmt.Sprintf("expires in %d days, on %s", int(left.Hours()/24), pki.Day(cert.NotAfter))
	}
	return Passed, "is valid until " + pki.Day(cert.NotAfter)
}

func byEnd(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }

func nameOf(cert *x509.Certificate) string {
	return cmp.Or(cert.Subject.CommonName, cert.Subject.String())
}

func (f *findings) checkValidity(path string, cert *x509.Certificate, advice string) {
	severity, text := validity(cert)
	if severity == Passed {
		advice = ""
	} else if time.Now().Before(cert.NotBefore) {
		advice = setClock
	}
	f.add(severity, "expiry", advice, "%s: %q %s", path, nameOf(cert), text)
}

// checkChain goes by the certificate that ends first. A file that cannot be read is among the settings' mistakes.
func (f *findings) checkChain(path string) {
	if chain, err := pki.ReadCertificates(path); err == nil {
		f.checkValidity(path, slices.MinFunc(chain, byEnd), "Renew it, with weir cert and --renew if that made it, and replace the file.")
	}
}

// checkRoots goes by the CA that ends last, as a bundle may well have old ones.
func (f *findings) checkRoots(path string) {
	if roots, err := pki.ReadCertificates(path); err == nil {
		f.checkValidity(path, slices.MaxFunc(roots, byEnd), "Add the CA that follows it to the file, and have the certificates issued again.")
	}
}

func (f *findings) checkLists(path string) {
	lists, _ := pki.ReadLists(path) // as in checkChain
	for _, list := range lists {
		if !list.NextUpdate.IsZero() && time.Now().After(list.NextUpdate) {
			f.add(Warning, "CRL", "Fetch the present list from the CA.", "%s was due to be replaced on %s", path, pki.Day(list.NextUpdate))
		} else {
			f.pass("CRL", "%s revokes %d", path, len(list.RevokedCertificateEntries))
		}
	}
}

func (f *findings) checkKey(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode()&0o004 != 0 {
		f.add(Warning, "key", "Remove that right with chmod o-r, and leave the gateway's user its own.", "%s has a mode that lets every user read it", path)
	}
}

func (f *findings) checkDisk(ctx context.Context, p *plan, status *Status) {
	dir := p.storage.Dir
	for ; len(dir) > 1; dir = filepath.Dir(dir) { // the gateway makes its folder
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	var disk unix.Statfs_t
	times, err := timeSyncs(ctx, dir)
	if err = cmp.Or(err, unix.Statfs(dir, &disk)); errors.Is(err, fs.ErrPermission) {
		f.add(Failed, "sync", "Give the folder to the gateway's user, and run this as that user.", "this user cannot write in %s", dir)
	} else if err != nil {
		f.add(Failed, "sync", "Free some space, or look in dmesg for a card that has failed or turned read-only.", "writing in %s: %v", dir, cause(err))
	} else {
		f.judgeSyncs(dir, times, isVolatile(&disk))
	}
	if status != nil && status.Version != "" {
		f.checkRoom(status)
		return
	}
	room := int64(disk.Bavail * uint64(disk.Bsize))
	switch {
	case err != nil:
	case room < leastRoom:
		f.add(Warning, "outage", "Free some space, or move storage.dir to a larger disk.", "only %v is free in %s", Size(room), dir)
	default:
		f.add(Skipped, "outage", "", "%v is free in %s; how long that lasts is known once the gateway runs", Size(room), dir)
	}
}

// timeSyncs returns, in order of length, how long some small writes took to reach the disk.
func timeSyncs(ctx context.Context, dir string) (times []time.Duration, err error) {
	file, err := os.CreateTemp(dir, ".doctor")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return nil, err
	}
	page := make([]byte, 4096)
	for began := time.Now(); len(times) == 0 || len(times) < syncSamples && time.Since(began) < syncBudget && ctx.Err() == nil; {
		_, _ = rand.Read(page) // it never fails
		start := time.Now()
		_, err := file.Write(page)
		if err = cmp.Or(err, file.Sync()); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times, nil
}

func (f *findings) judgeSyncs(dir string, times []time.Duration, volatile bool) {
	median := times[len(times)/2]
	result := fmt.Sprintf("a sync takes %v, and the slowest of %d took %v", brief(median), len(times), brief(times[len(times)-1]))
	switch {
	case volatile:
		f.add(Warning, "sync", "Set storage.dir to a folder on flash.", "%s is in memory, so a power cut loses every message", dir)
	case median > slowSync:
		f.add(Warning, "sync", "Have publishers send several messages before they wait, or fit a faster card (class A1 or A2).",
			"%s, which each acknowledgement waits for", result)
	default:
		f.pass("sync", "%s", result)
	}
}

func (f *findings) checkRoom(s *Status) {
	const more = "Raise storage.max_size or a route's limit, or fit a larger disk; or keep less, with a route's latest_only or max_age."
	if s.StoreError != "" {
		f.add(Failed, "store", "Free some space, or look in dmesg for a failing card. Messages are refused meanwhile.", "%s", s.StoreError)
	}
	for _, damage := range s.Disk.Damage {
		f.add(Warning, "store", "What was intact is being delivered. Replace the card if this happens again.", "damage was set aside: %s", damage)
	}
	room := Size(s.Disk.RoomBytes)
	if room == 0 {
		f.add(Failed, "outage", "weir status shows which queue holds it: get that moving, or purge it. "+more, "the store is full, and refuses new messages")
		return
	}
	if s.OutageHours == nil {
		f.pass("outage", "there is room for %v, and nothing is filling it at present", room)
		return
	}
	hours := *s.OutageHours
	lasts := fmt.Sprintf("%.1f hours", hours)
	if hours >= 72 {
		lasts = fmt.Sprintf("%.0f hours (%.0f days)", hours, hours/24)
	}
	result := fmt.Sprintf("at the present rate it holds an outage of %s, with room for %v", lasts, room)
	switch {
	case hours < leastOutageHours:
		f.add(Failed, "outage", more, "%s", result)
	case hours < outageNotice:
		f.add(Warning, "outage", more, "%s", result)
	default:
		f.pass("outage", "%s", result)
	}
}
