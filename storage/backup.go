package storage

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weir/broker"
	"weir/internal/binread"
)

// A backup is backupLine and then pieces, each a length, a kind, its data and a
// checksum that runs on from the one before: the state database's records, the
// segments' files, and an end.
const (
	backupLine = "weir backup, format %d\n"
	pieceSize  = 256 << 10
	maxPiece   = LargestMessage + 2*pieceSize + 2<<20

	recordsPiece = 'r'
	filePiece    = 'f' // a path; the data pieces that follow are its content
	dataPiece    = 'd'
	endPiece     = 'e'

	// sealPatience is how long a backup waits for the last segment to be sealed.
	// One that cannot be is copied as a crash would leave it.
	sealPatience = 30 * time.Second
)

type pieceWriter struct {
	w   io.Writer
	sum uint32
	buf []byte
}

func (p *pieceWriter) write(kind byte, data []byte) error {
	p.buf = append(append(binary.BigEndian.AppendUint32(p.buf[:0], uint32(len(data))), kind), data...)
	p.sum = checksum(p.sum, p.buf)
	_, err := p.w.Write(binary.BigEndian.AppendUint32(p.buf, p.sum))
	return err
}

// Backup writes the store as it is at one commit, while commits go on. No space
// comes back meanwhile.
//
// The state is copied first, a piece at a time, and then the log up to a later
// commit. That is what a crash during a checkpoint leaves, so opening it replays
// the log over the state.
func (s *Store) Backup(w io.Writer) error {
	s.reclaimMu.Lock()
	defer s.reclaimMu.Unlock()
	out := &pieceWriter{w: w}
	if _, err := fmt.Fprintf(w, backupLine, Format); err != nil {
		return err
	}
	// The marker comes first, so whatever a checkpoint changes meanwhile is in the log after it.
	var piece []byte
	for from, more := "", true; more; piece = piece[:0] {
		more = false
		err := s.scanState("", from, func(key string, value []byte) bool {
			if more = len(piece) > pieceSize; more {
				from = key
			} else {
				piece = binread.AppendField(binread.AppendField(piece, key), value)
			}
			return !more
		})
		if err = cmp.Or(err, out.write(recordsPiece, piece)); err != nil {
			return err
		}
	}
	for _, g := range s.closeLog() {
		files, err := os.ReadDir(g.dir)
		for i := 0; i < len(files) && err == nil; i++ {
			err = out.copyFile(g.dir, files[i].Name())
		}
		if err != nil {
			return err
		}
	}
	return out.write(endPiece, nil)
}

// closeLog returns the segments so far, once none of them is being written.
func (s *Store) closeLog() []*segment {
	s.writeMu.Lock()
	s.retire()
	s.mu.Lock()
	segments := slices.Clone(s.segments)
	s.mu.Unlock()
	s.writeMu.Unlock()
	for began := time.Now(); time.Since(began) < sealPatience; time.Sleep(5 * time.Millisecond) {
		s.mu.Lock()
		open := slices.ContainsFunc(segments, func(g *segment) bool { return !g.sealed })
		if s.mu.Unlock(); !open {
			break
		}
	}
	return segments
}

func (p *pieceWriter) copyFile(dir, name string) error {
	f, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer f.Close()
	err = p.write(filePiece, []byte(filepath.Join(filepath.Base(dir), name)))
	for buf := make([]byte, pieceSize); err == nil; {
		var n int
		if n, err = f.Read(buf); n > 0 {
			err = p.write(dataPiece, buf[:n])
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var errBadBackup = errors.New("the backup is damaged, or is cut short")

// restorer builds a data folder's two directories, under one that is not yet in use.
type restorer struct {
	in    *bufio.Reader
	sum   uint32
	root  string
	state *stateDB
	file  *os.File
}

// RestoreBackup makes a data folder of a backup. The folder must hold no store,
// and is left without one if anything fails.
func RestoreBackup(dir string, backup io.Reader) error {
	r := &restorer{in: bufio.NewReader(backup), root: filepath.Join(dir, "restoring")}
	var format int
	if line, _ := r.in.ReadSlice('\n'); !bytes.HasSuffix(line, []byte("\n")) {
		return errors.New("that is not a backup of Weir's")
	} else if _, err := fmt.Sscanf(string(line), backupLine, &format); err != nil {
		return errors.New("that is not a backup of Weir's")
	} else if format > Format {
		return fmt.Errorf("the backup has format %d, and this Weir reads format %d: use a newer Weir", format, Format)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := lockFolder(dir, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return fmt.Errorf("data folder %s: %w", dir, err)
	}
	defer func() { _ = lock.Close() }()
	segments, _ := os.ReadDir(filepath.Join(dir, segmentsDir)) // there may be none
	if _, err := os.Stat(filepath.Join(dir, stateDir)); err == nil || len(segments) > 0 {
		return fmt.Errorf("%s holds a store already: move that aside, or restore to another --data-dir", dir)
	}
	defer os.RemoveAll(r.root)
	// The state goes in last, as that is what marks a store.
	if err = cmp.Or(os.RemoveAll(r.root), os.RemoveAll(filepath.Join(dir, segmentsDir)), r.unpack()); err == nil {
		err = writeFile(filepath.Join(dir, formatFile), fmt.Appendf(nil, formatLine, format))
	}
	for _, name := range []string{segmentsDir, stateDir} {
		if err == nil {
			err = cmp.Or(os.Rename(filepath.Join(r.root, name), filepath.Join(dir, name)), syncDir(dir))
		}
	}
	return err
}

func (r *restorer) unpack() (err error) {
	r.state = &stateDB{root: filepath.Join(r.root, stateDir), valueLogSize: maxPiece}
	if err := errors.Join(os.MkdirAll(r.state.root, 0o700), os.MkdirAll(filepath.Join(r.root, segmentsDir), 0o700)); err != nil {
		return err
	}
	if err := r.state.open(); err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, r.closeFile(), r.state.close(), syncDir(filepath.Join(r.root, segmentsDir)))
	}()
	for kind := byte(0); kind != endPiece && err == nil; {
		var data []byte
		switch kind, data, err = r.next(); kind {
		case recordsPiece:
			var records []broker.Record
			for fields := (binread.Reader{Rest: data}); len(fields.Rest) > 0; {
				records = append(records, broker.Record{Key: fields.Alias(), Value: fields.Bytes()})
			}
			err = r.state.write(records)
		case filePiece:
			err = cmp.Or(r.closeFile(), r.openFile(string(data)))
		case dataPiece:
			_, err = r.file.Write(data)
		}
	}
	return err
}

// next returns a piece, or no kind and an error.
func (r *restorer) next() (kind byte, data []byte, err error) {
	const head = 5
	var piece bytes.Buffer // which grows with what is really there
	if _, err = io.CopyN(&piece, r.in, head); err == nil {
		_, err = io.CopyN(&piece, r.in, int64(min(binary.BigEndian.Uint32(piece.Bytes()), maxPiece))+crc32.Size)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, nil, err
	}
	data, n := piece.Bytes(), max(0, piece.Len()-crc32.Size)
	if r.sum = checksum(r.sum, data[:n]); err != nil || r.sum != binary.BigEndian.Uint32(data[n:]) {
		return 0, nil, errBadBackup
	}
	return data[head-1], data[head:n], nil
}

func (r *restorer) openFile(path string) (err error) {
	if _, ok := parseSegmentName(filepath.Dir(path)); !ok || !filepath.IsLocal(path) {
		return errBadBackup
	}
	path = filepath.Join(r.root, segmentsDir, path)
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		r.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	return err
}

func (r *restorer) closeFile() error {
	f := r.file
	if r.file = nil; f == nil {
		return nil
	}
	return errors.Join(f.Sync(), f.Close(), syncDir(filepath.Dir(f.Name())))
}
