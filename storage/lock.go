package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process has the data folder open.
var ErrLocked = errors.New("another Weir is using it")

// folderLock is two locks. One is on the folder itself, so that deleting a file
// cannot lift it. The other is on a file, as NFS keeps a folder's lock to one machine.
type folderLock []*os.File

// lockFolder takes the locks, with the flags of flock(2).
func lockFolder(dir string, how int) (folderLock, error) {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return nil, fmt.Errorf("cannot write to it: %w", err)
	}
	var l folderLock
	err := l.add(dir, os.O_RDONLY, how)
	if err == nil {
		err = l.add(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, how)
	}
	if err != nil {
		_ = l.Close()                                                                                         // nothing was written
		if note, _ := os.ReadFile(filepath.Join(dir, lockFile)); errors.Is(err, ErrLocked) && len(note) > 0 { // there may be none
			err = fmt.Errorf("%w (%.100s)", err, bytes.TrimSpace(note))
		}
		return nil, err
	}
	return l, nil
}

func (l *folderLock) add(path string, flags, how int) error {
	f, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	*l = append(*l, f)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

// sign leaves a note of who holds the locks, for whoever finds them taken.
func (l folderLock) sign() {
	host, _ := os.Hostname() // the note is a courtesy, which a full disk may refuse too
	note := fmt.Appendf(nil, "process %d on %s\n", os.Getpid(), host)
	if _, err := l[1].WriteAt(note, 0); err == nil {
		_ = l[1].Truncate(int64(len(note)))
	}
}

func (l folderLock) folder() *os.File { return l[0] }

// Close lifts the locks, the inner one first.
func (l folderLock) Close() (err error) {
	for i := len(l) - 1; i >= 0; i-- {
		err = errors.Join(err, l[i].Close())
	}
	return err
}

// AwaitUnlocked returns once no process has the data folder open. Another may
// still get to Open first. If ctx ends, a goroutine stays until the lock is lifted.
func AwaitUnlocked(ctx context.Context, dir string) error {
	lifted := make(chan error, 1)
	go func() {
		l, err := lockFolder(dir, unix.LOCK_EX)
		lifted <- errors.Join(err, l.Close())
	}()
	select {
	case err := <-lifted:
		if err != nil {
			return fmt.Errorf("data folder %s: %w", dir, err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
