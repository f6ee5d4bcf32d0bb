package main

import (
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"weir/storage"
)

func newStore(t *target) *cobra.Command {
	verify := command(t, "verify", "Read a stopped gateway's whole store, change nothing, and exit with 1 if it is damaged", func(r *run) error {
		report, err := audit(r, storage.Verify, "No damage was found.")
		if err == nil && len(report.Damage) > 0 {
			return errors.New("the store is damaged: the gateway will start and deliver all that is intact, or run weir store repair")
		}
		return err
	})
	repair := destructive(command(t, "repair", "Write off what damage has cost a stopped gateway, and set the damaged parts aside", func(r *run) error {
		if err := r.confirm("Messages that cannot be read now will be given up, even if the disk reads them later. Repair?"); err != nil {
			return err
		}
		_, err := audit(r, storage.Repair, "There was nothing to repair.")
		if dir, _ := t.folder(); os.Geteuid() == 0 && !errors.Is(err, storage.ErrLocked) { // or audit has said so
			err = errors.Join(err, giveToOwner(dir))
		}
		return err
	}))
	cmd := &cobra.Command{Use: "store", Short: "Verify or repair a data folder"}
	cmd.AddCommand(verify, repair)
	return cmd
}

func audit(r *run, read func(storage.Options, func(done, total int64)) (storage.Report, error), clean string) (report storage.Report, err error) {
	dir, err := r.folder()
	if err != nil {
		return report, err
	}
	bar := r.bar(0, size)
	report, err = read(storage.Options{Dir: dir, MaxMessage: storage.LargestMessage, Log: slog.New(slog.DiscardHandler)}, func(done, total int64) {
		bar.total = uint64(total)
		bar.add(uint64(done) - bar.done)
	})
	bar.clear()
	return report, show(r, report, err, func(out table) {
		out.row(counted(report.Segments, "segment") + " and " + counted(report.Records, "record") + " were read.")
		section(out, report.Queues, true, "QUEUE,INTACT,LOST", func(q storage.QueueReport) []string { return []string{q.Name, count(q.Intact), count(q.Lost)} })
		if out.row(); len(report.Damage) == 0 {
			out.row(clean)
		}
		for _, damage := range report.Damage {
			out.row("Damage: " + damage)
		}
	})
}
