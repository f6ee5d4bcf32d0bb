package main

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// runWeir runs a command line in this process, and returns what it printed.
func runWeir(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestManHasEveryCommandAndFlag(t *testing.T) {
	page, err := runWeir(t, "man")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if !cmd.IsAvailableCommand() || cmd.Name() == "completion" { // which has one section for all shells
				continue
			}
			_, section, found := strings.Cut(page, `.SS "`+roff(parent.CommandPath()+" "+cmd.Use)+"\"\n")
			if section, _, _ = strings.Cut(section, "\n.SS "); !found {
				t.Errorf("%s is missing", cmd.CommandPath())
			}
			cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
				if !f.Hidden && !strings.Contains(section, roff("--"+f.Name)) {
					t.Errorf("%s lacks --%s", cmd.CommandPath(), f.Name)
				}
			})
			visit(cmd)
		}
	}
	visit(newRoot())
}

func TestTextIsNotTakenForRoff(t *testing.T) {
	if got, want := roff(".so x\n'a\\n' -é."), "\\&.so x\n\\(aqa\\en\\(aq \\-\\[u00E9]."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
