package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"weir"
	"weir/storage"
)

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the data format that it writes",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "weir %s (data format %d, %s, %s/%s)\n",
				weir.Version(), storage.Format, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
