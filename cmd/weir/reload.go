package main

import (
	"github.com/spf13/cobra"

	"weir"
)

func newReload(t *target) *cobra.Command {
	var opts weir.ReloadOptions
	cmd := command(t, "reload", "Have the gateway read its files again, and apply all of them or none", func(r *run) error {
		status, err := ask[weir.ReloadStatus](r.Context(), t, "reload", opts)
		return show(r, status, err, func(out table) {
			for _, warning := range status.Warnings {
				out.row("warning: " + warning)
			}
			switch {
			case status.RolledBack:
				out.row("These files failed their trial, so the last good configuration runs, with the present users and rights.")
				out.row("Give them another with --confirm-within, or keep them with --confirm.")
			case status.TrialSeconds != nil:
				out.row("Reloaded. Unless the uplink works within " + age(*status.TrialSeconds+0.5) + ", the last good configuration returns.")
			case opts.ConfirmWithin > 0:
				out.row("Reloaded. This is the last good configuration already, so there is none to return to.")
			default:
				out.row("Reloaded.")
			}
		})
	})
	cmd.Example = "  weir reload\n  weir reload --confirm-within 10m"
	cmd.Flags().TextVar(&opts.ConfirmWithin, "confirm-within", weir.Duration(0), "return to the last good configuration unless the uplink works within this `time`")
	cmd.Flags().BoolVar(&opts.Confirm, "confirm", false, "take the files as good, which ends a trial or a rollback")
	cmd.MarkFlagsMutuallyExclusive("confirm-within", "confirm")
	return cmd
}
