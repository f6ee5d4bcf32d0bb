package storage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Format is the version of the data folder's layout.
const Format = 1

const (
	formatFile  = "FORMAT"
	formatLine  = "weir data folder, format %d\n"
	segmentsDir = "segments"
	stateDir    = "state"
	damagedDir  = "damaged"
	lockFile    = "LOCK"
	ballastFile = "ballast"
	// tempName is what is being built in segmentsDir or stateDir.
	tempName = "incomplete"
)

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.opts.Dir, filepath.Join(parts...))
}

func (s *Store) openFolder() (err error) {
	if err := os.MkdirAll(s.opts.Dir, 0o700); err != nil {
		return err
	}
	if s.lock, err = lockFolder(s.opts.Dir, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return err
	}
	s.lock.sign()
	if err = s.prepareFolder(); err != nil {
		_ = s.lock.Close()
	}
	return err
}

func (s *Store) prepareFolder() error {
	text, err := os.ReadFile(s.path(formatFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var format int
	if _, err := fmt.Sscanf(string(text), formatLine, &format); err == nil && format > Format {
		return fmt.Errorf("it has format %d, and this Weir reads format %d: use a newer Weir, or if none has opened it, delete its damaged file %s", format, Format, formatFile)
	}
	if err := s.planSpace(); err != nil {
		return err
	}
	for _, dir := range []string{segmentsDir, stateDir} {
		if err := errors.Join(os.MkdirAll(s.path(dir), 0o700), os.RemoveAll(s.path(dir, tempName))); err != nil {
			return err
		}
	}
	if format == Format {
		return nil
	}
	return errors.Join(writeFile(s.path(formatFile), fmt.Appendf(nil, formatLine, Format)), syncDir(s.path("..")))
}

// setAside moves a damaged directory out of use, and keeps it for inspection.
// Older ones make way, so that damage cannot fill the disk.
func (s *Store) setAside(dir string) error {
	if err := os.MkdirAll(s.path(damagedDir), 0o700); err != nil {
		return err
	}
	kept, err := os.ReadDir(s.path(damagedDir))
	var latest int64 // names are in order of age, whatever the clock says
	for _, entry := range kept {
		serial, _, _ := strings.Cut(entry.Name(), "-")
		n, _ := strconv.ParseInt(serial, 10, 64) // or it is not one of these
		latest = max(latest, n)
	}
	for ; err == nil && len(kept) > 0 && diskUsage(s.path(damagedDir)) > s.segmentSize; kept = kept[1:] {
		err = os.RemoveAll(s.path(damagedDir, kept[0].Name()))
	}
	name := fmt.Sprintf("%019d-%s-%s", max(time.Now().UnixNano(), latest+1), filepath.Base(filepath.Dir(dir)), filepath.Base(dir))
	err = errors.Join(err, os.Rename(dir, s.path(damagedDir, name)))
	s.space.damaged.Store(diskUsage(s.path(damagedDir)))
	return err
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// writeFile replaces a file, whole or not at all, durably.
func writeFile(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// errDamaged marks data that is there but wrong, as opposed to a read that may
// succeed another time.
var errDamaged = errors.New("damaged")

// classify marks as damage the errors that trying again will not cure: a file
// that is missing, or that the medium cannot read.
func classify(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EIO) {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return err
}

func checksum(seed uint32, data []byte) uint32 {
	return crc32.Update(seed, crc32.MakeTable(crc32.Castagnoli), data)
}

// appendChecksum closes data with its own checksum, for verified. It covers a name too,
// so that what is whole but in the wrong place is not taken.
func appendChecksum(name string, data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, checksum(checksum(1, []byte(name)), data))
}

// verified returns data without the checksum that closes it, if that is right.
func verified(name string, data []byte) ([]byte, error) {
	n := len(data) - crc32.Size
	if n < 0 || checksum(checksum(1, []byte(name)), data[:n]) != binary.LittleEndian.Uint32(data[n:]) {
		return nil, errDamaged
	}
	return data[:n], nil
}

// diskUsage returns the space that a directory takes. Badger's files are sparse.
func diskUsage(dir string) int64 {
	var total int64
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil {
			total += stat.Blocks * 512
		}
		return nil
	})
	return total
}
