package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"weir"
)

// diagnosis is what weir doctor --json prints.
type diagnosis struct {
	Failed   int            `json:"failed"`
	Warnings int            `json:"warnings"`
	Findings []weir.Finding `json:"findings"`
}

func newDoctor(t *target) *cobra.Command {
	var asJSON bool
	var opts weir.DiagnoseOptions
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the upstreams, clock, certificates and disk, and say what to do",
		Long: `Check each upstream step by step (name, TCP, TLS, login, limits), the clock, the
certificates, the disk's speed and how long an outage it holds, and say what to do
about each problem. The gateway may be running or stopped. Run it as the gateway's
user. It exits with 1 if a check failed, and with 0 if there are only warnings.`,
		Example: "  sudo -u weir weir doctor\n  weir doctor --config weir.toml --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var d diagnosis
			if file, err := t.read(); err == nil {
				d.Findings = file.Diagnose(cmd.Context(), opts)
			} else {
				for problem := range strings.SplitSeq(err.Error(), "\n") {
					d.Findings = append(d.Findings, weir.Finding{
						Subject: "gateway", Check: "settings", Severity: weir.Failed, Result: problem, Advice: "Put the file right, and run this again.",
					})
				}
			}
			if err := cmd.Context().Err(); err != nil { // what was cut short has not failed
				return err
			}
			counts := map[weir.Severity]int{}
			for _, finding := range d.Findings {
				counts[finding.Severity]++
			}
			if d.Failed, d.Warnings = counts[weir.Failed], counts[weir.Warning]; !asJSON {
				d.print(cmd.OutOrStdout())
			} else if err := printJSON(cmd.OutOrStdout(), d); err != nil {
				return err
			}
			if d.Failed > 0 {
				return fmt.Errorf("%d of %d checks failed", d.Failed, len(d.Findings))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&opts.NoLogin, "no-login", false, "stop at each server's TLS handshake")
	return cmd
}

func (d diagnosis) print(w io.Writer) {
	subject := ""
	for _, f := range d.Findings {
		if f.Subject != subject {
			subject = f.Subject
			fmt.Fprintln(w, printable(subject))
		}
		mark := string(f.Severity)
		if f.Advice != "" {
			mark = strings.ToUpper(mark)
		}
		if fmt.Fprintf(w, "  %-8s %-9s %s\n", mark, f.Check, printable(f.Result)); f.Advice != "" {
			fmt.Fprintf(w, "%21s-> %s\n", "", printable(f.Advice))
		}
	}
	if d.Failed == 0 {
		fmt.Fprintf(w, "\nNothing failed. Warnings: %d.\n", d.Warnings)
	}
}
