package storage

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
	"golang.org/x/sys/unix"
)

const (
	memTableSize = 2 << 20
	// valueThreshold is the size from which a value goes to the value log
	// rather than the write-ahead log.
	valueThreshold = 4096
	// releaseAfter is how many mapped bytes may count as resident memory.
	releaseAfter = 2 << 20

	walExt, vlogExt, tableExt = ".mem", ".vlog", ".sst"
)

// database is a Badger directory, opened with the options that suit a gateway.
type database struct {
	*badger.DB
	logged *errorLog
}

func openBadger(dir string, valueLogSize int64, adjust func(*badger.Options)) (database, error) {
	logged := &errorLog{}
	opts := badger.DefaultOptions(dir).
		WithLogger(logged).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithBypassLockGuard(true). // the data folder has one lock
		// On 32-bit, building a table of over twice BaseTableSize overwrites
		// its own blocks. A memtable's table must stay well under that.
		WithMemTableSize(memTableSize).WithBaseTableSize(2 * memTableSize).WithNumMemtables(1).
		WithValueThreshold(valueThreshold).WithValueLogFileSize(valueLogSize).
		// Compactors wake an idle process, free no space in the value log, and
		// write at times when nobody has checked for room.
		WithNumCompactors(0).WithNumLevelZeroTablesStall(1 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).WithIndexCacheSize(0)
	adjust(&opts)
	db, err := badger.Open(opts)
	return database{db, logged}, err
}

// isPassing reports whether Badger failed for want of a resource, rather than
// on its files. It flattens errors to text.
func isPassing(err error) bool {
	return slices.ContainsFunc([]unix.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOSPC, unix.EDQUOT, unix.EACCES, unix.EPERM, unix.EROFS},
		func(errno unix.Errno) bool { return strings.Contains(err.Error(), errno.Error()) })
}

// errUnreadable is damage that was met through mmap.
var errUnreadable = fmt.Errorf("%w: the medium cannot read a page", errDamaged)

// readMapped runs read, and turns the SIGBUS of an unreadable page into an error.
func (d database) readMapped(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		failure := recover()
		if _, isFault := failure.(interface{ Addr() uintptr }); isFault {
			err = errUnreadable
			d.logged.faulted.Store(true)
		} else if failure != nil {
			panic(failure)
		}
	}()
	return read()
}

// Close closes Badger. After a fault that may never end, as the read that was
// cut short still holds a lock.
func (d database) Close() error {
	if d.logged.faulted.Load() {
		go d.DB.Close() //nolint:errcheck // nothing waits for it
		return errUnreadable
	}
	return d.DB.Close()
}

// checked returns err, or else any error that Badger has logged since the last
// call. It logs some failed syncs and reads, and then reports success.
func (d database) checked(err error) error {
	if logged := d.logged.first.Swap(nil); err == nil && logged != nil {
		return *logged
	}
	return err
}

type errorLog struct {
	first   atomic.Pointer[error]
	faulted atomic.Bool
}

func (l *errorLog) Errorf(format string, args ...any) {
	err := fmt.Errorf("badger: "+format, args...)
	l.first.CompareAndSwap(nil, &err)
}
func (*errorLog) Warningf(string, ...any) {}
func (*errorLog) Infof(string, ...any)    {}
func (*errorLog) Debugf(string, ...any)   {}

// prepareReopen clears what a power cut can leave in a directory and Badger
// cannot open, and checks for damage that would make it panic. It reports
// whether there is a table that the manifest does not list, which Badger will drop.
func prepareReopen(dir string) (unlisted bool, err error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	listed, err := mendManifest(filepath.Join(dir, badger.ManifestFilename))
	if err != nil {
		return false, err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		info, err := file.Info()
		if err != nil {
			return false, err
		}
		if id, isTable := table.ParseFileID(path); isTable {
			if _, ok := listed.Tables[id]; ok {
				err = verifyTable(path)
			} else {
				unlisted = true
			}
		} else if ext := filepath.Ext(path); info.Size() == 0 && (ext == walExt || ext == vlogExt) {
			err = os.Remove(path) // created, and never sized
		}
		if err != nil {
			return false, err
		}
	}
	return unlisted, nil
}

// mendManifest cuts a torn last record off a manifest, and returns what it
// lists. The table that the record announced is still in its write-ahead log.
func mendManifest(path string) (badger.Manifest, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return badger.Manifest{}, err
	}
	defer f.Close()
	data, err := os.ReadFile(path)
	if err != nil {
		return badger.Manifest{}, err
	}
	const magicSize, recordHeader, largestRecord = 8, 8, 64
	end := magicSize
	for end+recordHeader <= len(data) {
		size, rest := binary.BigEndian.Uint32(data[end:]), data[end+recordHeader:]
		if uint64(size) > uint64(len(rest)) || checksum(0, rest[:size]) != binary.BigEndian.Uint32(data[end+4:]) {
			break
		}
		end += recordHeader + int(size)
	}
	if end > len(data) || len(data)-end > largestRecord {
		return badger.Manifest{}, fmt.Errorf("%s: %w", path, errDamaged)
	}
	if end < len(data) {
		if err := f.Truncate(int64(end)); err != nil {
			return badger.Manifest{}, err
		}
	}
	manifest, _, err := badger.ReplayManifestFile(f, 0, badger.DefaultOptions("").WithLogger(nil))
	if err != nil {
		return manifest, fmt.Errorf("%s: %w: %w", path, errDamaged, err)
	}
	return manifest, nil
}

// verifyTable checks a table's checksums. Badger would panic on a bad index, on
// a goroutine of its own, and takes a bad block for the end of the table.
func verifyTable(path string) (err error) {
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		return fmt.Errorf("%s is empty: %w", path, errDamaged)
	}
	file, err := z.OpenMmapFile(path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%s: %w", path, errDamaged)
		}
		_ = file.Close(-1) // OpenTable closes it on some failures
	}()
	if _, err := table.OpenTable(file, table.Options{BlockSize: 1, ChkMode: options.OnTableRead}); err != nil {
		file = &z.MmapFile{}
		return fmt.Errorf("%s: %w", path, errDamaged)
	}
	return nil
}
