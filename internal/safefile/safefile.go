// Package safefile writes the files that people keep: whole or not at all, and durably.
package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Replace writes a file. One that was there keeps its owner, its group and its mode,
// so that a service can still read it, but gives other users no more than mode does.
// A symbolic link is followed.
func Replace(path string, data []byte, mode fs.FileMode) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := os.Stat(path)
	if err == nil && !old.Mode().IsRegular() {
		return &fs.PathError{Op: "replace", Path: path, Err: errors.New("not a regular file")}
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: errors.Unwrap(err)}
	}
	// Whoever may not give it its old owner and group must not give their own group its rights.
	if old != nil && f.Chown(int(old.Sys().(*syscall.Stat_t).Uid), int(old.Sys().(*syscall.Stat_t).Gid)) == nil {
		mode = old.Mode() & (0o770 | mode&0o007)
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Lock waits until no other process is changing a folder's files, and returns what ends the turn.
func Lock(dir string) (unlock func(), err error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(folder.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: dir, Err: err}, folder.Close())
	}
	return func() { folder.Close() }, nil
}

// SecretMode returns the mode for a secret that the gateway must read. It is for its owner
// alone, unless its folder is setgid: that is how a folder is shared with a service's group.
func SecretMode(path string) fs.FileMode {
	if info, err := os.Stat(filepath.Dir(path)); err == nil && info.Mode()&fs.ModeSetgid != 0 {
		return 0o640
	}
	return 0o600
}
