package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"golang.org/x/sys/unix"
)

// maxOpen is how many sealed segments are open at once. Each is mapped whole,
// and a 32-bit process has little address space.
const maxOpen = 3

// source gives a segment's chunks.
type source interface {
	// refs returns where a queue's entries are. Call it with Store.mu.
	refs(queue uint64) []ref
	// chunk calls use with a chunk, which is valid only during the call.
	chunk(number uint64, use func([]byte) error) error
	close()
}

func (c contents) refs(queue uint64) []ref {
	if x := c[queue]; x != nil {
		return x.refs
	}
	return nil
}

type badgerSource struct {
	contents
	db       database
	mapped   mappings
	resident int
}

func (b *badgerSource) chunk(number uint64, use func([]byte) error) error {
	txn := b.db.NewTransaction(false)
	defer txn.Discard()
	err := b.db.readMapped(func() error {
		item, err := txn.Get(chunkKey(number))
		if err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		// A failed read gives an empty value, which fails the chunk's own check.
		return item.Value(func(chunk []byte) error {
			b.resident += len(chunk)
			return use(chunk)
		})
	})
	if b.resident > releaseAfter {
		b.resident = 0
		b.mapped.release()
	}
	return err
}

func (b *badgerSource) close() { _ = b.db.Close() } // nothing was written

func openSealed(g *segment, closedSum uint32) (source, error) {
	sum, err := badgerSum(g.dir)
	if err != nil {
		return nil, err
	}
	if sum != closedSum {
		return nil, fmt.Errorf("%w: Badger's files have changed", errDamaged)
	}
	index, err := readIndex(g.dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	db, err := openBadger(g.dir, chunkSlack, func(o *badger.Options) { o.ReadOnly = true })
	if err != nil {
		return nil, err
	}
	return &badgerSource{contents: index, db: db, mapped: findMappings(g.dir, tableExt, vlogExt)}, nil
}

// sourceOf opens a segment for reading if it is not open. Call it with readMu.
func (s *Store) sourceOf(g *segment) (source, error) {
	if g.used = time.Now(); g.source != nil {
		return g.source, nil
	}
	if len(s.open) == maxOpen {
		s.closeSource(slices.MinFunc(s.open, func(a, b *segment) int { return a.used.Compare(b.used) }))
	}
	var err error
	if g.closedSum != 0 {
		if g.source, err = openSealed(g, g.closedSum); errors.Is(err, errDamaged) {
			s.noteDamage(g, "%v; its chunks are read without Badger", err)
		}
	}
	if g.source == nil {
		scanned, err := scan(g, g.last)
		if err != nil {
			return nil, err
		}
		if g.source = scanned; g.last > 0 && scanned.found <= g.last-g.first {
			s.noteDamage(g, "%d of its %d chunks are lost", g.last-g.first+1-scanned.found, g.last-g.first+1)
		}
	}
	s.open = append(s.open, g)
	return g.source, nil
}

// noteDamage reports damage in a segment, which is then set aside rather than
// removed when its time comes. Call it with readMu.
func (s *Store) noteDamage(g *segment, format string, args ...any) {
	g.damaged = true
	s.reportDamage("segment %s: %s", g.segmentName, fmt.Sprintf(format, args...))
}

func (s *Store) closeSource(g *segment) {
	if i := slices.Index(s.open, g); i >= 0 {
		g.source.close()
		g.source, s.open = nil, slices.Delete(s.open, i, i+1)
	}
}

// closeSources closes the sealed segments that have not been read for so long.
func (s *Store) closeSources(idle time.Duration) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for _, g := range slices.Clone(s.open) {
		if time.Since(g.used) >= idle {
			s.closeSource(g)
		}
	}
}

// scanSource reads chunks straight from a segment's files.
type scanSource struct {
	contents
	summary summary
	files   []*os.File
	places  map[uint64]place
	buf     []byte
	found   uint64 // chunks whose heads can be read
	// torn is set if the last chunk was incomplete, and so is left out.
	torn bool
}

type place struct {
	file   *os.File
	offset int64
	size   uint32
}

// scan finds a segment's chunks, up to the number last. If last is 0 the end is
// not known, and a power cut may have torn the final chunk.
func scan(g *segment, last uint64) (*scanSource, error) {
	src := &scanSource{contents: contents{}, places: map[uint64]place{}}
	err := src.findChunks(g)
	numbers := slices.Sorted(maps.Keys(src.places))
	for i := 0; i < len(numbers) && err == nil && (last == 0 || numbers[i] <= last); i++ {
		final := last == 0 && i == len(numbers)-1
		err = src.chunk(numbers[i], func(chunk []byte) error {
			h, err := readHead(chunk, g.salt, allQueues)
			if err == nil && (!final || h.whole(chunk)) {
				src.summary.add(numbers[i], h)
				src.add(numbers[i], h)
				src.found++
			} else {
				src.torn = final
			}
			return nil
		})
	}
	if err != nil {
		src.close()
		return nil, fmt.Errorf("scanning segment %s: %w", g.segmentName, err)
	}
	return src, nil
}

func (src *scanSource) findChunks(g *segment) error {
	files, err := os.ReadDir(g.dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	// In name order a write-ahead log comes after the table made from it, and
	// wins: the table may be half written.
	for _, file := range files {
		if ext := filepath.Ext(file.Name()); ext != walExt && ext != vlogExt && ext != tableExt {
			continue
		}
		f, err := os.Open(filepath.Join(g.dir, file.Name()))
		if err != nil {
			return err
		}
		src.files = append(src.files, f)
		if err := src.findIn(f, g.salt); err != nil {
			return err
		}
	}
	return nil
}

func (src *scanSource) findIn(f *os.File, salt uint32) error {
	buf := make([]byte, 64<<10)
	for offset := int64(0); ; {
		// Badger's files are mostly holes.
		data, err := f.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err == nil {
			offset = data
		}
		n, err := readAround(f, buf, offset)
		if err != nil || n < frameSize {
			return err
		}
		at := 0
		for at <= n-frameSize {
			i := bytes.Index(buf[at:n-frameSize+len(chunkMagic)], []byte(chunkMagic))
			if i < 0 {
				at = n - frameSize + 1
			} else if fr, ok := readFrame(buf[at+i:n], salt); ok {
				src.places[fr.number] = place{f, offset + int64(at+i), fr.size}
				at += i + max(int(fr.size), frameSize)
			} else {
				at += i + 1
			}
		}
		offset += int64(at)
	}
}

// readAround is ReadAt, but gives zeros for pages that the medium cannot read.
func readAround(f *os.File, buf []byte, offset int64) (int, error) {
	const page = 4096
	for done := 0; ; {
		n, err := f.ReadAt(buf[done:], offset+int64(done))
		if done += n; errors.Is(err, io.EOF) {
			return done, nil
		} else if !errors.Is(err, unix.EIO) {
			return done, err
		}
		bad := buf[done:min(len(buf), done+page-int((offset+int64(done))%page))]
		clear(bad)
		done += len(bad)
	}
}

func (src *scanSource) chunk(number uint64, use func([]byte) error) error {
	p, ok := src.places[number]
	if !ok {
		return errDamaged
	}
	buf := slices.Grow(src.buf[:0], int(p.size))[:p.size]
	if cap(buf) <= keptBuffer {
		src.buf = buf
	}
	n, err := readAround(p.file, buf, p.offset)
	if err != nil {
		return err
	}
	return use(buf[:n])
}

func (src *scanSource) close() {
	for _, f := range src.files {
		_ = f.Close() // nothing was written
	}
}
