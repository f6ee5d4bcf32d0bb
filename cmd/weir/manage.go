package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"weir/broker/admin"
)

// manageCommands returns the commands that use the management API.
func manageCommands(t *target) []*cobra.Command {
	return []*cobra.Command{
		newStatus(t), newHealth(t), newReload(t), newConsole(t), newClients(t), newQueues(t), newRetained(t), newBridges(t),
		newRetry(t), newReplay(t), newBackup(t), newRestore(t), newStore(t), newPasswd(t),
	}
}

// folder returns the gateway's data folder. A file with a mistake still says
// where that is, for the gateway that has refused it and runs on.
func (t *target) folder() (string, error) {
	file, err := t.read()
	if err == nil {
		return file.DataDir()
	}
	dir := t.source(nil).GuessDataDir()
	if _, missing := os.Stat(filepath.Join(dir, admin.SocketName)); missing != nil {
		return "", err
	}
	return dir, nil
}

func explain(err error) error {
	if errors.Is(err, admin.ErrNotRunning) {
		return fmt.Errorf("%w: start one, or give the --config or --data-dir that it has", err)
	}
	return err
}

// ask gets an answer from the running gateway.
func ask[Answer, Request any](ctx context.Context, t *target, path string, request Request) (answer Answer, err error) {
	dir, err := t.folder()
	if err == nil {
		answer, err = admin.Call[Answer](ctx, dir, path, request)
	}
	return answer, explain(err)
}

// open is ask for an answer that is a stream.
func open[Request any](ctx context.Context, t *target, path string, request Request) (io.ReadCloser, error) {
	dir, err := t.folder()
	if err != nil {
		return nil, err
	}
	response, err := admin.Open(ctx, dir, path, request)
	if err != nil {
		return nil, explain(err)
	}
	return response.Body, nil
}

// run is a command under way.
type run struct {
	*cobra.Command
	*target
	args      []string
	json, yes bool
}

// command makes a command that has --json. Its use shows its arguments: NAME is needed, and [NAME] is not.
func command(t *target, use, short string, act func(*run) error) *cobra.Command {
	r, words := &run{target: t}, strings.Fields(use)[1:]
	r.Command = &cobra.Command{Use: use, Short: short, Args: cobra.RangeArgs(len(words)-strings.Count(use, "["), len(words))}
	r.RunE = func(_ *cobra.Command, args []string) error {
		r.args = make([]string, len(words))
		copy(r.args, args)
		r.yes, _ = r.Flags().GetBool("yes") // if it has that
		return act(r)
	}
	r.Flags().BoolVar(&r.json, "json", false, "print JSON")
	return r.Command
}

// destructive gives a command the flag that answers its question.
func destructive(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	return cmd
}

// group makes a command of several. Alone, it does what the first does.
func group(name, alias, short string, commands ...*cobra.Command) *cobra.Command {
	first := commands[0]
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, args []string) error {
		first.SetContext(cmd.Context())
		return first.RunE(first, args)
	}}
	if alias != "" {
		cmd.Aliases = []string{alias}
	}
	cmd.Flags().AddFlagSet(first.Flags())
	cmd.AddCommand(commands...)
	return cmd
}

func isTerminal[T any](stream T) bool {
	f, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// confirm asks before something is destroyed.
func (r *run) confirm(format string, args ...any) error {
	question := printable(fmt.Sprintf(format, args...))
	if r.yes {
		return nil
	} else if !isTerminal(r.InOrStdin()) {
		return fmt.Errorf("%s Add --yes to go ahead", question)
	}
	fmt.Fprintf(r.ErrOrStderr(), "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(r.InOrStdin()).ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-r.Context().Done():
	}
	return errors.New("nothing was changed")
}

// show prints an answer, as JSON or for people, unless there is an error.
func show[Answer any](r *run, answer Answer, err error, forPeople func(table)) error {
	if err != nil {
		return err
	} else if r.json {
		return printJSON(r.OutOrStdout(), answer)
	}
	t := table{tabwriter.NewWriter(r.OutOrStdout(), 0, 0, 2, ' ', 0)}
	forPeople(t)
	return t.Flush()
}

// tell makes a call that has no answer, and says that it is done.
func tell[Request any](r *run, path string, request Request, format string, args ...any) error {
	answer, err := ask[admin.None](r.Context(), r.target, path, request)
	return show(r, answer, err, func(t table) { t.row(fmt.Sprintf(format, args...)) })
}

func pagingFlags(cmd *cobra.Command, p *admin.Paging) *cobra.Command {
	cmd.Flags().StringVar(&p.Search, "search", "", "list only those whose names hold this `text`")
	cmd.Flags().IntVar(&p.Offset, "offset", 0, "pass over so `many`")
	cmd.Flags().IntVar(&p.Limit, "limit", 100, "list at most so `many`, up to 10,000")
	return cmd
}

// listing prints a page, and says how to get the next.
func listing[T any](t table, page admin.Listing[T], p admin.Paging, heading string, cells func(T) []string) {
	t.row(strings.Split(heading, ",")...)
	for _, item := range page.Items {
		t.row(cells(item)...)
	}
	if shown := p.Offset + len(page.Items); shown < page.Total {
		t.row(fmt.Sprintf("(%s more: add --offset %d)", count(page.Total-shown), shown))
	}
}

// completing has the shell complete the first so many arguments with names from the running gateway.
func completing(t *target, arguments int, names func(ctx context.Context, t *target, start string) []string, commands ...*cobra.Command) {
	for _, cmd := range commands {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, start string) (found []string, _ cobra.ShellCompDirective) {
			if len(args) >= arguments {
				return nil, cobra.ShellCompDirectiveDefault
			}
			t.preferPackaged(systemConfig)
			ctx, cancel := context.WithTimeout(cmd.Context(), askTimeout)
			defer cancel()
			for _, name := range names(ctx, t, start) {
				// A client chose it, and bash expands what it is given.
				if strings.HasPrefix(name, start) && name == printable(name) && !strings.ContainsAny(name, "$`\\\"'<>(){}[]*?;&|!~ ") {
					found = append(found, name)
				}
			}
			return found, cobra.ShellCompDirectiveNoFileComp
		}
	}
}
