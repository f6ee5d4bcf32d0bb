package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"weir/firmware"
)

// raucTimeout leaves the bus time to start RAUC on a slow box.
const raucTimeout = time.Minute

func newUpdate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update",
		Short: "Install firmware on a box that runs Weir's image, and show its slots",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newUpdateInstall(), newUpdateStatus())
	return cmd
}

func newUpdateInstall() *cobra.Command {
	var reboot bool
	cmd := &cobra.Command{
		Use:     "install BUNDLE",
		Short:   "Write a signed bundle to the idle slot, for the next boot to try",
		Example: "  weir update install weir-amd64.raucb\n  weir update install --reboot https://updates.example/weir-amd64.raucb",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			updater, err := firmware.Open()
			if err != nil {
				return err
			}
			defer updater.Close()
			out := cmd.OutOrStdout()
			if err := updater.Install(cmd.Context(), args[0], func(p firmware.Progress) {
				if !strings.HasSuffix(p.Step, " done.") || p.Percent == 100 { // RAUC names each step twice
					fmt.Fprintf(out, "%3d%% %s\n", p.Percent, printable(p.Step))
				}
			}); err != nil {
				return err
			}
			if !reboot {
				fmt.Fprintln(out, "Installed. The next boot tries it, and rolls back unless Weir is healthy. To start it now: systemctl reboot")
				return nil
			}
			fmt.Fprintln(out, "Installed. Rebooting; the box rolls back unless Weir is healthy.")
			if err := updater.Reboot(cmd.Context()); err != nil {
				return fmt.Errorf("the bundle is installed, but the reboot failed: %w", err)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&reboot, "reboot", false, "reboot into it once it is installed")
	return cmd
}

func newUpdateStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the slots, an install's progress, and why an update was rolled back",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			updater, err := firmware.Open()
			if err != nil {
				return err
			}
			defer updater.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), raucTimeout)
			defer cancel()
			status, err := updater.Status(ctx)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), status)
			}
			return printFirmware(cmd.OutOrStdout(), &status)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printFirmware(out io.Writer, status *firmware.Status) error {
	t := table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	note := func(label, text string) {
		if text != "" {
			t.row(label, text)
		}
	}
	note("System", status.Compatible)
	if status.OnTrial {
		note("Running", "slot "+status.Booted+", on trial until Weir has stayed healthy")
	} else {
		note("Running", "slot "+status.Booted)
	}
	if status.Next != "" {
		note("Next boot", "slot "+status.Next)
	}
	if p := status.Installing; p != nil {
		note("Installing", fmt.Sprintf("%d%% %s", p.Percent, p.Step))
	}
	note("Failed install", status.LastError)
	note("Rolled back", status.RolledBack)
	for _, problem := range status.Problems {
		note("Problem", problem)
	}
	section(t, status.Slots, true, "SLOT,STANDING,VERSION,INSTALLED", func(s firmware.Slot) []string {
		return []string{s.Name, string(s.Standing), cmp.Or(s.Version, "-"), cmp.Or(s.Installed, "-")}
	})
	return t.Flush()
}
