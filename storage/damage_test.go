package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func edit(path string, change func(data []byte) []byte) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(f, 2*diskUsage(path))) // the rest is a hole
	changed := change(data)
	if _, failed := f.WriteAt(changed, 0); len(changed) < len(data) {
		err = errors.Join(err, failed, f.Truncate(int64(len(changed))))
	}
	return errors.Join(err, f.Close())
}

// written returns the part of a file before its trailing zeros.
func written(data []byte) []byte {
	return data[:max(len(bytes.TrimRight(data, "\x00")), min(1, len(data)))]
}

var harms = map[string]func(path string) error{
	"delete": os.Remove,
	"empty":  func(path string) error { return os.Truncate(path, 0) },
	"zero the last page": func(path string) error {
		return edit(path, func(data []byte) []byte { w := written(data); clear(w[max(0, len(w)-4096):]); return data })
	},
	"cut in half": func(path string) error {
		return edit(path, func(data []byte) []byte { return data[:len(written(data))/2] })
	},
	"zero the first page": func(path string) error {
		return edit(path, func(data []byte) []byte { clear(data[:min(len(data), 4096)]); return data })
	},
	"flip a bit": func(path string) error {
		return edit(path, func(data []byte) []byte {
			if len(data) > 0 {
				data[len(written(data))/2] ^= 0x10
			}
			return data
		})
	},
}

// verify also sees that verifying changes nothing.
func verify(t *testing.T, dir string) Report {
	t.Helper()
	list := func() (files []string) {
		check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if !info.IsDir() && info.Name() != lockFile {
				files = append(files, fmt.Sprint(path, info.Size(), info.ModTime()))
			}
			return err
		}))
		return files
	}
	before := list()
	report, err := Verify(Options{Dir: dir, Log: slog.New(slog.DiscardHandler)}, func(_, _ int64) {})
	if check(t, err); !slices.Equal(before, list()) {
		t.Fatal("verifying changed the folder")
	}
	return report
}

func TestItAlwaysStartsAndDeliversWhatIsIntact(t *testing.T) {
	t.Parallel()
	const total = 800
	r := open(t, t.TempDir(), 16<<20)
	for round := range 2 { // a sealed segment, and then one that a kill leaves
		for range 20 {
			r.add(1, 2, 500, record("session", "x"))
			r.add(1, 18, 500)
		}
		r.add(1, 0, 0, record(fmt.Sprint("large", round), strings.Repeat("y", 10000)))
		if round == 0 {
			r = r.reopen()
		}
	}
	check(t, r.checkpoint())
	original, records := r.snapshot(), r.records("")
	check(t, filepath.WalkDir(original, func(path string, entry fs.DirEntry, err error) error {
		file := strings.TrimPrefix(path, original+"/")
		for name, harm := range harms {
			if entry.IsDir() {
				break
			}
			t.Run(name+" "+file, func(t *testing.T) {
				t.Parallel()
				dir := copyFolder(t, original)
				check(t, harm(filepath.Join(dir, file)))
				report, repaired := verify(t, dir), copyFolder(t, dir)
				r := open(t, dir, 16<<20)
				if got := r.records(""); !slices.Equal(got, records) {
					t.Fatalf("the records are %q; damage: %q", got, r.Usage().Damage)
				}
				r.next[1] = min(r.next[1], total)
				found := r.read(1)
				ext, whole := filepath.Ext(file), name == "delete" || name == "empty" || name == "cut in half"
				var mayLose uint64
				switch hasChunks := strings.HasPrefix(file, segmentsDir) && (ext == walExt || ext == vlogExt || ext == tableExt); {
				case hasChunks && whole:
					mayLose = total / 2
				case hasChunks:
					mayLose = 40
				}
				if lost := total - found.Len(); lost > mayLose || lost > 0 && len(r.Usage().Damage)*len(report.Damage) == 0 || report.Queues[0].Lost != lost {
					t.Fatalf("it holds %v, and reports %q; verifying gave %+v", found.Ranges(), r.Usage().Damage, report)
				}
				_, err := Repair(Options{Dir: repaired, Log: r.log}, func(_, _ int64) {})
				if after := verify(t, repaired); err != nil || len(after.Damage) > 0 || after.Queues[0] != (QueueReport{"queue 1", found.Len(), 0}) {
					t.Fatalf("after a repair: %+v, %v", after, err)
				}
				r.add(1, 1, 10)
				if after := r.reopen().read(1); after.Len() != found.Len()+1 {
					t.Fatalf("it held %v, and after a write and a restart %v", found.Ranges(), after.Ranges())
				}
			})
		}
		return err
	}))
}

func TestDamagedSegmentIsKeptAsideOnceItIsDrained(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	r.add(1, 300, 1000)
	dir, segment := r.opts.Dir, r.active.dir
	r.close()
	check(t, harms["flip a bit"](filepath.Join(segment, "000001"+vlogExt)))
	r = open(t, dir, 0)
	if found := r.read(1); found.Len() < 230 || found.Len() == 300 {
		t.Fatalf("one bad block left %v", found.Ranges())
	}
	r.remove(1, 1, 301)
	eventually(t, "it is set aside", func() bool { return diskUsage(filepath.Join(dir, damagedDir)) > 300000 })
}

func TestTornLastCommitIsLeftOutWhole(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	r.add(1, 1, 10)
	r.add(1, 300, 1000, record("torn", "x"))
	dir := r.snapshot()
	check(t, harms["flip a bit"](filepath.Join(dir, segmentsDir, r.active.String(), "000001"+vlogExt)))
	r = open(t, dir, 0)
	r.add(1, 2, 10)
	r = r.reopen()
	if r.holds(1, between(1, 4)); r.records("torn") != nil || len(r.Usage().Damage) > 0 {
		t.Fatalf("records %q, damage %q", r.records(""), r.Usage().Damage)
	}
}

func TestWhatAPowerCutLeavesInTheStateDatabaseIsNotDamage(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	r.add(1, 0, 0, record("session", "x"))
	dir, state := r.opts.Dir, r.state.dir()
	r.close()
	check(t, os.WriteFile(filepath.Join(state, "00009"+walExt), nil, 0o600))
	check(t, os.WriteFile(filepath.Join(state, "000009"+vlogExt), nil, 0o600))
	check(t, edit(filepath.Join(state, "MANIFEST"), func(data []byte) []byte { return append(data, 0, 0, 0, 4, 1, 2, 3, 4, 0, 0, 0, 0) }))
	if r = open(t, dir, 0); !slices.Equal(r.records(""), []string{"session=x"}) || len(r.Usage().Damage) > 0 {
		t.Fatalf("records %q, damage %q", r.records(""), r.Usage().Damage)
	}
}

func TestErrorThatBadgerOnlyLogsIsAFailure(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	r.add(1, 1, 10)
	r.state.db.Opts().Logger.Errorf("Error while curlf sync: %v", "input/output error")
	if err := r.checkpoint(); err == nil {
		t.Fatal("the checkpoint succeeded")
	}
}

func TestWantOfAResourceIsNotTakenForDamage(t *testing.T) {
	t.Parallel()
	if !isPassing(errors.New("cannot create memtable: open 00001.mem: too many open files")) || isPassing(errors.New("checksum mismatch")) {
		t.Fatal("errors are misjudged")
	}
}

// A file that is cut short under its mapping faults as an unreadable sector does.
func TestUnreadableMappedPageIsDamageNotACrash(t *testing.T) {
	t.Parallel()
	r := open(t, t.TempDir(), 0)
	for range 4 {
		r.add(1, 100, 1000)
	}
	vlog := r.active.vlog.Name()
	r = r.reopen()
	r.holds(1, between(1, 401))
	check(t, os.Truncate(vlog, 250000))
	if _, err := r.Read(1, 301, 1); !errors.Is(err, errUnreadable) {
		t.Fatalf("the first read gave %v", err)
	}
	r.holds(1, between(1, 201))
}
