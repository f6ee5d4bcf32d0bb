package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/admin"
	"weir/storage"
)

func size(n uint64) string { return weir.Size(n).String() }

// save writes a stream from the gateway to a new file, or for "-" to standard
// output. The file is whole and synced, or is not there, so a stick can be pulled.
func save[Request any](r *run, name, path string, request Request, meter io.Writer) error {
	if _, err := os.Lstat(name); err == nil {
		if err := r.confirm("Replace %s?", name); err != nil {
			return err
		}
	}
	stream, err := open(r.Context(), r.target, path, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	copyTo := func(w io.Writer) error {
		if _, err = io.Copy(io.MultiWriter(w, meter), stream); errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the gateway stopped midway: its log says why")
		}
		return err
	}
	if name == "-" {
		return copyTo(r.OutOrStdout())
	}
	f, err := os.CreateTemp(filepath.Dir(name), ".weir-*")
	if err != nil {
		return err
	}
	defer os.RemoveAll(f.Name())
	if err := cmp.Or(copyTo(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	return cmp.Or(os.Rename(f.Name(), name), dir.Sync())
}

// load opens a file, or for "-" standard input, with a bar that follows its reading.
func load(r *run, name string, use func(io.Reader) error) error {
	in, total := r.InOrStdin(), uint64(0)
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		if info, err := f.Stat(); err == nil {
			total = uint64(info.Size())
		}
		in = f
	}
	bar := r.bar(total, size)
	defer bar.clear()
	return use(io.TeeReader(in, bar))
}

// lineCounter has a bar count lines.
type lineCounter struct{ *bar }

func (c lineCounter) Write(p []byte) (int, error) {
	c.add(uint64(bytes.Count(p, []byte("\n"))))
	return len(p), nil
}

func newExport(t *target) *cobra.Command {
	var pick admin.Pick
	cmd := command(t, "export QUEUE FILE", "Write a queue's messages to a file as JSON Lines, and leave them in the queue", func(r *run) error {
		q, err := inspectQueue(r, r.args[0])
		if pick.Queue = q.Name; err != nil {
			return err
		} else if r.args[1] == "-" && isTerminal(r.OutOrStdout()) {
			return errors.New("an export is not for a terminal: name a file, or browse the queue")
		}
		bar := r.bar(q.Depth, messages)
		err = save(r, r.args[1], "queues/export", pick, lineCounter{bar})
		if bar.clear(); r.args[1] == "-" {
			return err
		}
		return show(r, admin.Progress{Seen: bar.done, Done: bar.done}, err, func(out table) { out.row(messages(bar.done) + " written to " + r.args[1]) })
	})
	cmd.Example = "  weir queues export 'bridge/dc/#' /media/usb/backlog.jsonl"
	return pickFlags(destructive(cmd), &pick)
}

func newImportQueue(t *target) *cobra.Command {
	var skip uint64
	cmd := command(t, "import QUEUE FILE", "Add the messages of an export to the end of a queue", func(r *run) error {
		dir, err := t.folder()
		if err != nil {
			return err
		}
		var p admin.Progress
		err = load(r, r.args[1], func(in io.Reader) error {
			response, err := admin.Post(r.Context(), dir, "queues/import?"+url.Values{"queue": {r.args[0]}, "skip": {fmt.Sprint(skip)}}.Encode(), in)
			if err != nil {
				return explain(err)
			}
			defer response.Body.Close()
			return json.NewDecoder(response.Body).Decode(&p)
		})
		return show(r, p, err, func(out table) { out.row(messages(p.Done) + " imported") })
	})
	cmd.Flags().Uint64Var(&skip, "skip", 0, "pass over so `many` messages, which an earlier try imported")
	return cmd
}

func newBackup(t *target) *cobra.Command {
	return destructive(command(t, "backup FILE", "Copy the running gateway's whole store to a file", func(r *run) error {
		status, err := ask[weir.Status](r.Context(), t, "status", weir.StatusRequest{Brief: true})
		if err != nil {
			return err
		} else if r.args[0] == "-" && isTerminal(r.OutOrStdout()) {
			return errors.New("a backup is not for a terminal: name a file")
		}
		bar := r.bar(uint64(status.Disk.UsedBytes), size)
		err = save(r, r.args[0], "backup", admin.None{}, bar)
		if bar.clear(); r.args[0] == "-" {
			return err
		}
		return show(r, map[string]uint64{"bytes": bar.done}, err, func(out table) { out.row(size(bar.done) + " written to " + r.args[0]) })
	}))
}

func newRestore(t *target) *cobra.Command {
	return command(t, "restore FILE", "Make a data folder of a backup, where there is no store", func(r *run) error {
		dir, err := t.folder()
		if err == nil {
			err = load(r, r.args[0], func(in io.Reader) error { return storage.RestoreBackup(dir, in) })
		}
		if err == nil && os.Geteuid() == 0 {
			err = giveToOwner(dir)
		}
		return show(r, map[string]string{"dir": dir}, err, func(out table) { out.row("Restored to " + dir) })
	})
}

// giveToOwner gives what root has made in a folder to the folder's owner, whom the gateway runs as.
func giveToOwner(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // nothing is buffered
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if path == "lost+found" {
			return fs.SkipDir
		} else if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return err
		}
		return root.Lchown(path, int(owner.Uid), int(owner.Gid))
	})
}
