package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

func newCheck(t *target) *cobra.Command {
	return &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Check a configuration file and its certificates, without starting",
		Example: "  weir check --config weir.toml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if t.configFile = cmp.Or(append(args, t.configFile)...); t.configFile == "" {
				return errors.New("name the file to check: weir check --config FILE")
			}
			file, err := t.read()
			if err != nil {
				return err
			}
			warnings, err := file.Check()
			for _, warning := range warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", printable(warning))
			}
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), printable(t.configFile), "is valid")
			}
			return err
		},
	}
}
