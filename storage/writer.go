package storage

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"
)

const (
	// A segment is sealed before Badger would start a second write-ahead log or
	// value log, so that those two files are all that a commit has to sync.
	// entryOverhead bounds what Badger adds to a value, in a file or the memtable.
	entryOverhead = 192
	walCapacity   = memTableSize - 64<<10
	// maxRefs bounds the memory of a segment's index.
	maxRefs = 128 << 10
	// chunkSlack is the room that a value log has beyond the segment's size.
	chunkSlack = 8 << 20
)

// logFile is one of the two files that Badger appends to through mmap.
type logFile struct {
	*os.File
	end       int64 // no less than where Badger has got to
	allocated int64
}

// reserve preallocates for n more bytes, and for those that follow soon.
func (f *logFile) reserve(n, step int64, needSpace func(int64) error) error {
	// Badger also zeroes a header's worth past each entry.
	if short := f.end + n + entryOverhead - f.allocated; short > 0 {
		if err := cmp.Or(needSpace(short+step), preallocate(f.File, f.allocated, short+step)); err != nil {
			return err
		}
		f.allocated += short + step
	}
	return nil
}

// writer fills a segment.
type writer struct {
	*segment
	db        database
	wal, vlog logFile
	capacity  int64 // of the value log
	step      int64 // of preallocation
	needSpace func(int64) error
	mapped    mappings
	resident  int64
	contents  contents // guarded by Store.mu
	refs      int
	broken    bool // a write failed, so Badger's state is unknown
}

func newSalt() uint32 {
	var salt [4]byte
	_, _ = rand.Read(salt[:]) // it never fails
	return binary.LittleEndian.Uint32(salt[:])
}

// newWriter makes a segment in dir that takes a chunk of at least this size.
func (s *Store) newWriter(name segmentName, dir string, chunkSize int64) (*writer, error) {
	if err := cmp.Or(s.needSpace(openingSpace), os.Mkdir(dir, 0o700)); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	w := &writer{
		segment:  &segment{segmentName: name, dir: dir},
		capacity: max(s.segmentSize, chunkSize) + chunkSlack, step: s.segmentSize / 32,
		needSpace: s.needSpace, contents: contents{},
	}
	var err error
	// Weir syncs the files itself: Badger would sync both for each commit, and
	// would only log a failure of the value log's.
	if w.db, err = openBadger(dir, w.capacity, func(*badger.Options) {}); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	w.wal.File, err = os.OpenFile(filepath.Join(dir, "00001"+walExt), os.O_RDWR, 0)
	if err == nil {
		w.vlog.File, err = os.OpenFile(filepath.Join(dir, "000001"+vlogExt), os.O_RDWR, 0)
	}
	// Badger does not sync the directory after it makes these files.
	if err = cmp.Or(err, w.wal.Sync(), w.vlog.Sync(), syncDir(dir), syncDir(filepath.Dir(dir))); err != nil {
		return nil, errors.Join(err, w.discard())
	}
	w.wal.end, w.vlog.end = entryOverhead, entryOverhead
	w.mapped = findMappings(dir, walExt, vlogExt)
	w.mapped.writeByPage()
	return w, nil
}

// fill returns how full the segment is, where 1 is time to seal it.
func (w *writer) fill(segmentSize int64) float64 {
	return max(
		float64(w.wal.end+w.vlog.end)/float64(segmentSize),
		float64(w.wal.end+valueThreshold+entryOverhead)/walCapacity,
		float64(w.refs)/maxRefs)
}

func (w *writer) takes(chunk []byte) bool {
	return w.vlog.end+int64(len(chunk))+entryOverhead < w.capacity
}

// allocated returns about what the segment takes on disk.
func (w *writer) allocated() int64 {
	const smallFiles = 32 << 10
	return w.wal.allocated + w.vlog.allocated + smallFiles
}

func chunkKey(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

// append writes a chunk, and returns the file to sync. That one file is enough,
// as recovery finds a chunk without Badger's pointer to it.
func (w *writer) append(number uint64, chunk []byte) (*os.File, error) {
	stamp(chunk, number, w.salt)
	file, toWAL, toVlog := &w.wal, int64(len(chunk)+entryOverhead), int64(0)
	if len(chunk) >= valueThreshold {
		file, toWAL, toVlog = &w.vlog, entryOverhead, toWAL
	}
	if err := w.wal.reserve(toWAL, w.step/4, w.needSpace); err != nil {
		return nil, err
	}
	if err := w.vlog.reserve(toVlog, min(w.step, 8*toVlog), w.needSpace); err != nil {
		return nil, err
	}
	if err := w.db.Update(func(txn *badger.Txn) error { return txn.Set(chunkKey(number), chunk) }); err != nil {
		w.broken = true
		return nil, err
	}
	w.wal.end += toWAL
	w.vlog.end += toVlog
	w.resident += int64(len(chunk))
	return file.File, nil
}

// releaseMapped keeps what has been written from counting as resident memory.
func (w *writer) releaseMapped() {
	if w.resident > releaseAfter {
		w.resident = 0
		w.mapped.release()
	}
}

// close lets go of Badger, which turns its write-ahead log into a table. It
// returns the summary's closedSum.
func (w *writer) close() (uint32, error) {
	// Badger retries a flush that fails for ever, and dies if the disk is full.
	if err := w.needSpace(w.wal.end + openingSpace); err != nil {
		return 0, err
	}
	_, _ = w.wal.Close(), w.vlog.Close()
	if w.db.checked(w.db.Close()) != nil || w.broken {
		return 0, nil //nolint:nilerr // its chunks are synced, and a scan will find them
	}
	if sum, err := badgerSum(w.dir); err == nil && syncDir(w.dir) == nil {
		return sum, nil
	}
	return 0, nil
}

// discard removes a segment that holds no commit.
func (w *writer) discard() error {
	if _, err := w.close(); err != nil {
		return err
	}
	return os.RemoveAll(w.dir)
}
