// Command weir is the gateway, and the tools that talk to it.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"weir"
	"weir/broker/admin"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := newRoot().ExecuteContext(ctx); err != nil {
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(os.Stderr, "weir:", printable(strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "\t")))
		}
		os.Exit(1)
	}
}

// Where the packages put the configuration, and whom they run the gateway as.
const (
	systemConfig = "/etc/weir/weir.toml"
	serviceUser  = "weir"
)

// target is the flags that say which gateway a command is about.
type target struct {
	configFile string
	dataDir    string
}

func newRoot() *cobra.Command {
	var t target
	root := &cobra.Command{
		Use:   "weir",
		Short: "An edge message broker that loses nothing it has acknowledged",
		Long: `Weir is a message broker for edge gateways. It takes messages from machines and
sensors, keeps them on disk through outages and power cuts, and bridges them to a
data centre's broker. What it has acknowledged, it does not lose.`,
		Version:       weir.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if cmd.Name() != "serve" {
				t.preferPackaged(systemConfig)
			}
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.HasPrefix(err.Error(), "unknown shorthand") {
			err = fmt.Errorf("%w; put -- before an argument that starts with a dash", err)
		}
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.PersistentFlags().StringVarP(&t.configFile, "config", "c", "", "the gateway's TOML `file` (default: for serve none, and otherwise "+systemConfig+" if it is there)")
	root.PersistentFlags().StringVar(&t.dataDir, "data-dir", "", "the data `folder`, in place of the file's storage.dir")
	root.AddCommand(newServe(&t), newCheck(&t), newPub(&t), newSub(&t), newBench(&t), newVersion())
	root.AddCommand(manageCommands(&t)...)
	root.AddCommand(newCert(), newPSK(&t), newImport(&t), newDoctor(&t), newUpdate(), newMan())
	root.InitDefaultCompletionCmd()
	for _, group := range root.Commands() {
		if !group.Runnable() { // or a mistyped subcommand would print the help, and succeed
			group.Args, group.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	return root
}

// preferPackaged aims a command that names no gateway at the packaged one, unless the user runs their own.
func (t *target) preferPackaged(config string) {
	if *t != (target{}) || unix.Access(config, unix.R_OK) != nil {
		return
	}
	own, err := new(weir.Config).DataDir()
	if err == nil {
		_, err = os.Stat(filepath.Join(own, admin.SocketName))
	}
	if err != nil {
		t.configFile = config
	}
}

// packagedData returns the default data folder of the packaged configuration, whoever
// reads that, and nothing for another.
func (t *target) packagedData() string {
	if path, _ := filepath.Abs(t.configFile); path != systemConfig { // an error leaves it empty
		return ""
	}
	return "/var/lib/weir"
}

// source returns the configuration that the flags name, with any more changes.
func (t *target) source(adjust func(*weir.Config)) weir.Source {
	return weir.Source{Path: t.configFile, Adjust: func(c *weir.Config) {
		if c.Storage.Dir = cmp.Or(t.dataDir, c.Storage.Dir, t.packagedData()); adjust != nil {
			adjust(c)
		}
	}}
}

// read returns the configuration, without checking what it says.
func (t *target) read() (*weir.ConfigFile, error) { return t.source(nil).Read() }

// printJSON is what --json prints with.
func printJSON[T any](w io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Fprintln(w, printableJSON(string(text)))
	}
	return err
}
