package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"weir/broker"
	"weir/broker/seqset"
)

// rig commits numbered messages, whose payloads follow from their queue and number.
type rig struct {
	*Store
	t    *testing.T
	next map[uint64]uint64
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func open(t *testing.T, dir string, maxSize int64) *rig {
	t.Helper()
	s, err := Open(Options{Dir: dir, MaxSize: maxSize, Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	r := &rig{Store: s, t: t, next: map[uint64]uint64{}}
	for _, q := range s.Restore().Queues {
		r.next[q.ID] = q.Next - 1
	}
	t.Cleanup(r.close)
	return r
}

func (r *rig) close() {
	if r.Store != nil {
		check(r.t, r.Close())
		r.Store = nil
	}
}

func (r *rig) reopen() *rig {
	opts := r.opts
	r.close()
	return open(r.t, opts.Dir, opts.MaxSize)
}

// snapshot copies the folder as it stands, as a kill would leave it.
func (r *rig) snapshot() string {
	r.checkpointMu.Lock()
	defer r.checkpointMu.Unlock()
	return copyFolder(r.t, r.opts.Dir)
}

func copyFolder(t *testing.T, from string) string {
	to := t.TempDir()
	check(t, filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(to, strings.TrimPrefix(path, from))
		if err != nil || entry.IsDir() {
			return errors.Join(err, os.MkdirAll(target, 0o700))
		}
		if entry.Name() == ballastFile {
			return nil
		}
		in, err := os.Open(path)
		check(t, err)
		defer in.Close()
		info, err := in.Stat()
		check(t, err)
		data, err := io.ReadAll(io.LimitReader(in, 2*diskUsage(path))) // the rest is a hole
		return errors.Join(err, os.WriteFile(target, data, 0o600), os.Truncate(target, info.Size()))
	}))
	return to
}

func payload(queue, seq uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(queue), byte(seq), byte(seq >> 8), byte(seq >> 16)}).Read(data)
	return data
}

func info(queue uint64) broker.QueueInfo {
	return broker.QueueInfo{ID: queue, Name: fmt.Sprint("queue ", queue), Durable: true}
}

// add commits count messages of a size to a queue, and any records.
func (r *rig) add(queue uint64, count, size int, records ...broker.Record) {
	r.t.Helper()
	c, change := &broker.Commit{Time: 1, Records: records}, broker.Change{QueueInfo: info(queue)}
	grant := &broker.Grant{QoS: 1, Tags: []uint32{7}}
	for range count {
		r.next[queue]++
		seq := r.next[queue]
		c.Add(&change, broker.Entry{Msg: &broker.Message{Topic: "t", Payload: payload(queue, seq, size)}, Grant: grant, Seq: seq})
	}
	c.Queues = []broker.Change{change}
	check(r.t, r.Commit(c))
}

func (r *rig) remove(queue, from, to uint64) {
	check(r.t, r.Commit(&broker.Commit{Time: 1, Queues: []broker.Change{{QueueInfo: info(queue), Removed: []seqset.Range{{From: from, To: to}}}}}))
}

// read returns the entries of a queue that can be read, each of which must be right.
func (r *rig) read(queue uint64) (found seqset.Set) {
	r.t.Helper()
	for from := uint64(1); from <= r.next[queue]; {
		page, err := r.Read(queue, from, 100<<10)
		check(r.t, err)
		for _, e := range page.Entries {
			if e.Seq < from || e.Seq >= page.End || !bytes.Equal(e.Msg.Payload, payload(queue, e.Seq, len(e.Msg.Payload))) || !slices.Equal(e.Grant.Tags, []uint32{7}) {
				r.t.Fatalf("entry %d of queue %d is wrong", e.Seq, queue)
			}
			found.Add(e.Seq, e.Seq+1)
			from = e.Seq + 1
		}
		from = page.End
	}
	return found
}

func (r *rig) holds(queue uint64, want ...seqset.Range) {
	r.t.Helper()
	if found := r.read(queue); !slices.Equal(found.Ranges(), want) {
		r.t.Fatalf("queue %d holds %v, want %v; damage: %q", queue, found.Ranges(), want, r.Usage().Damage)
	}
}

func (r *rig) records(prefix string) (found []string) {
	check(r.t, r.Scan(prefix, prefix, func(key string, value []byte) bool {
		found = append(found, fmt.Sprintf("%s=%.10s", key, value))
		return true
	}))
	return found
}

func record(key, value string) broker.Record { return broker.Record{Key: key, Value: []byte(value)} }

func between(from, to uint64) seqset.Range { return seqset.Range{From: from, To: to} }

func TestCommitsOutlastACloseAndAKill(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	r.add(1, 100, 2000, record("a/1", "old"), record("a/2", "gone"), record("a/4", "kept"), record("b", "other"))
	r = r.reopen()
	r.add(1, 1, 10, record("a/1", "new"), broker.Record{Key: "a/2"}, record("a/3", ""), record("a/5", "last"))
	r.add(2, 3, 100000)
	r.remove(1, 10, 20)
	killed := open(t, r.snapshot(), 0)
	for _, r := range []*rig{killed, open(t, killed.snapshot(), 0).reopen(), r.reopen()} {
		r.holds(1, between(1, 10), between(20, 102))
		r.holds(2, between(1, 4))
		if got := r.records("a/"); !slices.Equal(got, []string{"a/1=new", "a/3=", "a/4=kept", "a/5=last"}) || len(r.Usage().Damage) > 0 {
			t.Fatalf("records %q, damage %q", got, r.Usage().Damage)
		}
	}
}

func TestFolderIsLockedAndANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	r := open(t, dir, 0)
	if _, err := Open(r.opts); !errors.Is(err, ErrLocked) {
		t.Fatalf("a second Open gave %v", err)
	}
	opts := r.opts
	r.close()
	check(t, os.WriteFile(filepath.Join(dir, formatFile), fmt.Appendf(nil, formatLine, Format+1), 0o600))
	if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), fmt.Sprint("format ", Format+1)) {
		t.Fatalf("a newer format gave %v", err)
	}
}

// On 32-bit, Badger's default options corrupt a table of this much.
func TestManySegmentsReadBackAndTheirSpaceReturns(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	for range 1500 {
		r.add(1, 3, 1000) // these go to tables
	}
	for range 70 {
		r.add(1, 1000, 1000) // and these to value logs
	}
	r = r.reopen()
	r.holds(1, between(1, 74501))
	r.add(1, 3000, 1000)
	if used := r.Usage(); used.Segments < 5 || used.UsedBytes < 75e6 {
		t.Fatalf("usage is %+v", used)
	}
	r.remove(1, 1, 77501)
	eventually(t, "the space is back", func() bool { return diskUsage(r.opts.Dir) < maxBallast+1<<20 })
}

func TestSurvivorsAreCopiedForward(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 16<<20)
	for range 100 { // 50 MB through a store of 16
		eventually(t, "there is room", func() bool { return r.Room() > 1<<20 })
		r.add(1, 5, 100000)
		r.add(2, 2, 50)
		r.remove(1, 1, r.next[1]+1)
		r.remove(2, r.next[2], r.next[2]+1)
	}
	var odd []seqset.Range
	for seq := uint64(1); seq < 200; seq += 2 {
		odd = append(odd, between(seq, seq+1))
	}
	r.holds(2, odd...)
	r.reopen().holds(2, odd...)
}

func TestReadingASparseQueueTouchesOnlyItsOwnChunks(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	for i := range 300 {
		if r.add(1, 10, 1000); i%100 == 0 {
			r.add(2, 1, 10)
		}
	}
	counting := &countingSource{source: r.active.source}
	r.active.source = counting
	if r.holds(2, between(1, 4)); counting.reads != 3 {
		t.Fatalf("3 messages took %d chunks", counting.reads)
	}
}

type countingSource struct {
	source
	reads int
}

func (c *countingSource) chunk(number uint64, use func([]byte) error) error {
	c.reads++
	return c.source.chunk(number, use)
}

func TestStateDatabaseHoldsManyRecordsAndGivesSpaceBack(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	each := func(value func(i int) []byte) {
		for batch := range 40 {
			var records []broker.Record
			for i := batch * 500; i < (batch+1)*500; i++ {
				records = append(records, broker.Record{Key: fmt.Sprintf("k/%05d", i), Value: value(i)})
			}
			r.add(1, 0, 0, records...)
		}
		r = r.reopen()
	}
	value := func(i int) []byte { return payload(1, uint64(i), 500+i%10/9*5000) }
	each(value)
	var count int
	check(t, r.Scan("k/", "k/", func(_ string, got []byte) bool {
		count++
		return bytes.Equal(got, value(count-1))
	}))
	if count != 20000 {
		t.Fatalf("record %d is wrong or the last", count)
	}
	each(func(i int) []byte {
		if i == 77 {
			return []byte("kept")
		}
		return nil
	})
	eventually(t, "the state has shrunk", func() bool { return r.state.size.Load() < stateSlack })
	if got := r.reopen().records("k/"); !slices.Equal(got, []string{"k/00077=kept"}) {
		t.Fatalf("records: %.200q", got)
	}
}

func TestLiveSegmentsAreNotCopiedHoweverTheirQueuesShareThem(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	shared := &broker.Commit{Time: 1}
	m := &broker.Message{Topic: "t", Payload: payload(0, 0, 10000)}
	for queue := uint64(100); queue < 400; queue++ {
		change := broker.Change{QueueInfo: info(queue)}
		shared.Add(&change, broker.Entry{Msg: m, Grant: &broker.Grant{}, Seq: 1})
		shared.Queues = append(shared.Queues, change)
	}
	check(t, r.Commit(shared))
	liveShare := func() float64 {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.liveSizes()[r.segments[0]] / float64(r.segments[0].size)
	}
	for queue := uint64(1); queue <= 20; queue++ {
		r.add(queue, 50, 1000)
	}
	if share := liveShare(); share < 0.99 {
		t.Fatalf("20 queues with messages of their own count as %.2f live", share)
	}
	for queue := uint64(1); queue <= 20; queue++ {
		r.remove(queue, 1, 51)
	}
	if share := liveShare(); share > 0.02 {
		t.Fatalf("one message in 300 queues counts as %.2f live", share)
	}
}
