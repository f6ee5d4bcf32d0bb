package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"weir"
)

func newMan() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page of every command, as roff",
		Example: "  weir man | man -l -\n  weir man > /usr/local/share/man/man1/weir.1",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manual(cmd.Root()))
			return err
		},
	}
}

// manual returns weir(1). It has no date, so that a build can be reproduced.
func manual(root *cobra.Command) string {
	var page manPage
	fmt.Fprintf(&page, ".TH WEIR 1 \"\" \"Weir %s\" \"User Commands\"\n.nh\n.ad l\n", roff(weir.Version()))
	fmt.Fprintf(&page, ".SH NAME\nweir \\- %s\n", roff(root.Short))
	page.WriteString(".SH SYNOPSIS\n.B weir\n\\fICOMMAND\\fR [\\fIflags\\fR]\n.SH DESCRIPTION\n")
	page.prose(cmp.Or(root.Long, root.Short+"."))
	page.WriteString(".SH OPTIONS\nEvery command takes these, and \\fB\\-\\-help\\fR.\n")
	page.flags(root.PersistentFlags())
	page.WriteString(".SH COMMANDS\n")
	page.commands(root)
	page.WriteString(".SH ENVIRONMENT\n")
	page.item(`\fB`+passwordVariable+`\fR`, "The password that goes with --username.")
	page.item(`\fBXDG_STATE_HOME\fR`, "Holds the data folder, weir, unless storage.dir or --data-dir names another. The default is ~/.local/state.")
	page.WriteString(".SH EXIT STATUS\n0 on success, and 1 on any failure, whose cause goes to standard error.\n")
	return page.String()
}

type manPage struct{ strings.Builder }

func (p *manPage) commands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		if cmd.Name() == "completion" { // cobra's own, whose help is Markdown
			p.WriteString(".SS \"weir completion bash|zsh|fish|powershell\"\n")
			p.prose("Print the script that completes commands and flags in that shell.")
			p.verbatim("  source <(weir completion bash)")
			continue
		}
		fmt.Fprintf(p, ".SS \"%s\"\n", roff(parent.CommandPath()+" "+cmd.Use))
		p.prose(cmp.Or(cmd.Long, cmd.Short+"."))
		p.flags(cmd.LocalFlags())
		if cmd.Example != "" {
			p.verbatim(cmd.Example)
		}
		p.commands(cmd)
	}
}

// prose writes paragraphs, of which the indented ones are commands or tables.
func (p *manPage) prose(text string) {
	for i, paragraph := range strings.Split(strings.TrimSpace(text), "\n\n") {
		if strings.HasPrefix(paragraph, " ") || strings.HasPrefix(paragraph, "\t") {
			p.verbatim(paragraph)
			continue
		}
		if i > 0 {
			p.WriteString(".PP\n")
		}
		fmt.Fprintln(p, roff(paragraph))
	}
}

func (p *manPage) verbatim(text string) {
	fmt.Fprintf(p, ".PP\n.EX\n%s\n.EE\n", roff(strings.ReplaceAll(text, "\t", "  ")))
}

func (p *manPage) item(tag, text string) { fmt.Fprintf(p, ".TP\n%s\n%s\n", tag, roff(text)) }

func (p *manPage) flags(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "help" {
			return
		}
		tag := `\fB` + roff("--"+f.Name) + `\fR`
		if f.Shorthand != "" {
			tag = `\fB` + roff("-"+f.Shorthand) + `\fR, ` + tag
		}
		value, usage := pflag.UnquoteUsage(f)
		if value != "" {
			tag += ` \fI` + roff(value) + `\fR`
		}
		switch f.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			usage += " (default: " + f.DefValue + ")"
		}
		p.item(tag, usage)
	})
}

// roff escapes text, so that it shows as it is and can be pasted into a shell.
func roff(text string) string {
	var out strings.Builder
	for i, r := range text {
		switch special := strings.IndexRune("\\-'\"`^~", r); {
		case special >= 0:
			out.WriteString([]string{`\e`, `\-`, `\(aq`, `\(dq`, `\(ga`, `\(ha`, `\(ti`}[special])
		case r == '.' && (i == 0 || text[i-1] == '\n'):
			out.WriteString(`\&.`)
		case r > '~':
			fmt.Fprintf(&out, `\[u%04X]`, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
