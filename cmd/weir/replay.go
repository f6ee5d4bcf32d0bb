package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"weir"
)

func newReplay(t *target) *cobra.Command {
	var request weir.ReplayRequest
	cmd := &cobra.Command{
		Use:     "replay QUEUE --since TIME",
		Short:   "Put consumed messages back in a queue that has a retention time",
		Example: "  weir replay jobs --since 30m",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Queue = strings.TrimPrefix(args[0], "queue/") // as status shows it
			replayed, err := ask[uint64](cmd.Context(), t, weir.ReplayPath, request)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), count(replayed), "messages are back in the queue")
			}
			return err
		},
	}
	cmd.Flags().TextVar(&request.Within, "since", weir.Duration(0), "replay what the queue received within this `time`")
	_ = cmd.MarkFlagRequired("since") // it exists
	return cmd
}
