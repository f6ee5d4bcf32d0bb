package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"weir"
)

func newRetry(t *target) *cobra.Command {
	var request weir.RetryRequest
	cmd := &cobra.Command{
		Use:     "retry [QUEUE]",
		Short:   "Send dead letters back to the queues and routes that they came from",
		Example: "  weir retry\n  weir retry DLQ --selector \"_AMQ_ORIG_QUEUE LIKE 'bridge/%'\"",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Queue = strings.TrimPrefix(append(args, "DLQ")[0], "queue/") // as status shows it
			result, err := ask[weir.Retried](cmd.Context(), t, weir.RetryPath, request)
			if err != nil {
				return err
			}
			if fmt.Fprintln(cmd.OutOrStdout(), count(result.Moved), "messages went back"); result.Left > 0 {
				return fmt.Errorf("%s stayed, as their queues have gone or are full", count(result.Left))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&request.Selector, "selector", "", "retry only the messages that this `selector` matches")
	return cmd
}
