package storage

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"weir/internal/binread"
)

const (
	// summaryFile marks a segment as sealed, and is all that a start reads of it.
	summaryFile = "SUMMARY"
	// indexFile says which chunks hold each queue's entries.
	indexFile = "INDEX"
)

// segmentName is a segment's place in the log. A segment made by merging spans
// the numbers of those that it replaces, in a higher generation.
type segmentName struct {
	from, to   uint64
	generation uint32
	salt       uint32
}

func (n segmentName) String() string {
	return fmt.Sprintf("%010d-%010d-%d-%08x", n.from, n.to, n.generation, n.salt)
}

func parseSegmentName(text string) (n segmentName, ok bool) {
	_, err := fmt.Sscanf(text, "%d-%d-%d-%x", &n.from, &n.to, &n.generation, &n.salt)
	return n, err == nil && n.String() == text
}

// segment is a stretch of the log.
type segment struct {
	segmentName
	dir string

	// Guarded by Store.mu.
	summary
	sealed  bool  // its writer has let go of it
	size    int64 // on disk
	spans   int   // that have a live entry
	touched time.Time
	// dense is set if copying it gained nothing, until more of it is acknowledged.
	dense bool

	// Guarded by Store.readMu.
	source  source
	used    time.Time
	damaged bool
}

// summary is what a segment holds.
type summary struct {
	// first and last number its chunks. Those of a merged segment are not
	// commits, and are never replayed.
	first, last  uint64
	messageBytes int64
	// closedSum is the checksum of Badger's own files if it closed them, or 0.
	closedSum uint32
}

// contents lists a segment's entries by queue.
type contents map[uint64]*extent

// extent is one queue's entries in one segment.
type extent struct {
	name         string
	first, last  uint64 // sequence numbers
	count        uint64
	bytes, share int64 // as in change
	refs         []ref
}

// ref says that a chunk holds a queue's entries up to last.
type ref struct{ chunk, last uint64 }

// add notes a chunk's entries, and returns how many refs that took.
func (c contents) add(number uint64, h *head) (refs int) {
	for i := range h.changes {
		ch := &h.changes[i]
		if len(ch.Added) == 0 {
			continue
		}
		x := c[ch.ID]
		if x == nil {
			x = &extent{name: ch.Name, first: ch.Added[0].Seq}
			c[ch.ID] = x
		}
		for _, run := range ch.Added {
			x.last = run.Seq + uint64(run.Count) - 1
			x.count += uint64(run.Count)
		}
		x.bytes, x.share = x.bytes+ch.addedBytes, x.share+ch.share
		x.refs = append(x.refs, ref{number, x.last})
		refs++
	}
	return refs
}

func (s *summary) add(number uint64, h *head) {
	s.first, s.last = cmp.Or(s.first, number), number
	s.messageBytes += h.messageBytes
}

// writeSeal writes a segment's index and then its summary.
func writeSeal(dir string, s summary, c contents) error {
	var index []byte
	data := binread.AppendUints(nil, s.first, s.last, uint64(s.messageBytes), uint64(s.closedSum))
	for _, id := range slices.Sorted(maps.Keys(c)) {
		x := c[id]
		data = binread.AppendField(binread.AppendUints(data, id, x.first, x.last, x.count, uint64(x.bytes), uint64(x.share)), x.name)
		index = binread.AppendUints(index, id, uint64(len(x.refs)))
		var before ref
		for _, r := range x.refs {
			index, before = binread.AppendUints(index, r.chunk-before.chunk, r.last-before.last), r
		}
	}
	if err := writeFile(filepath.Join(dir, indexFile), appendChecksum(indexFile, index)); err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, summaryFile), appendChecksum(summaryFile, data))
}

// readChecked reads a file of writeSeal's. One that is missing counts as damaged.
func readChecked(path string, read func(*binread.Reader)) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return classify(err)
	}
	if data, err = verified(filepath.Base(path), data); err != nil {
		return err
	}
	r := binread.Reader{Rest: data}
	if read(&r); r.Err != nil {
		return fmt.Errorf("%w: %w", errDamaged, r.Err)
	}
	return nil
}

// readSummary returns a sealed segment's summary, and its contents without refs.
func readSummary(dir string) (s summary, c contents, err error) {
	c = contents{}
	err = readChecked(filepath.Join(dir, summaryFile), func(r *binread.Reader) {
		s = summary{r.Uint(), r.Uint(), r.Int(), uint32(r.Uint())}
		for len(r.Rest) > 0 {
			id := r.Uint()
			c[id] = &extent{first: r.Uint(), last: r.Uint(), count: r.Uint(), bytes: r.Int(), share: r.Int(), name: string(r.Bytes())}
		}
	})
	return s, c, err
}

// readIndex returns a sealed segment's contents, with nothing but refs.
func readIndex(dir string) (contents, error) {
	c := contents{}
	return c, readChecked(filepath.Join(dir, indexFile), func(r *binread.Reader) {
		for len(r.Rest) > 0 {
			id := r.Uint()
			refs := make([]ref, r.Count())
			var before ref
			for i := range refs {
				refs[i] = ref{before.chunk + r.Uint(), before.last + r.Uint()}
				before = refs[i]
			}
			c[id] = &extent{refs: refs}
		}
	})
}

// badgerSum checksums the files that Badger trusts when it opens a directory,
// and the size of its value log, whose chunks check themselves.
func badgerSum(dir string) (uint32, error) {
	files, err := os.ReadDir(dir)
	var sum uint32
	for i := 0; i < len(files) && err == nil; i++ {
		name := files[i].Name()
		var data []byte
		var info fs.FileInfo
		switch ext := filepath.Ext(name); {
		case ext == tableExt, ext == walExt, name == "MANIFEST", name == "KEYREGISTRY":
			data, err = os.ReadFile(filepath.Join(dir, name))
		case ext == vlogExt:
			if info, err = files[i].Info(); err == nil {
				data = binread.AppendUints(nil, uint64(info.Size()))
			}
		default:
			continue
		}
		sum = checksum(checksum(sum, []byte(name)), data)
	}
	return max(sum, 1), classify(err)
}
