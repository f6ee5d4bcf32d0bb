package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"weir"
	"weir/internal/mosquitto"
	"weir/internal/safefile"
)

// imported is what weir import reports.
type imported struct {
	*mosquitto.Result
	// Output is the file that was written, if any.
	Output string `json:"output,omitempty"`
	// Problems is what weir check says of the result.
	Problems []string `json:"problems"`
	// Steps is the commands that finish the move.
	Steps []string `json:"steps"`
}

func newImport(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use: "import", Short: "Convert another broker's configuration", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newImportMosquitto(t))
	return cmd
}

func newImportMosquitto(t *target) *cobra.Command {
	var opts mosquitto.Options
	var output string
	var asJSON, force bool
	cmd := &cobra.Command{
		Use:   "mosquitto FILE",
		Short: "Convert a mosquitto.conf, and report each line as kept, changed or unsupported",
		Long: `Convert the listeners, TLS, logins and bridges of a mosquitto.conf, and report each line
as kept, changed or unsupported. The result never lets in more than Mosquitto did: a
listener that would is left out. Mosquitto's files are not changed.

Without --output the configuration goes to standard output, and the report to standard error.`,
		Example: `  weir import mosquitto /etc/mosquitto/mosquitto.conf
  weir import mosquitto /etc/mosquitto/mosquitto.conf --output /etc/weir/weir.toml --force`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if opts.DataDir, err = importDataDir(t, output); err != nil {
				return err
			}
			result, err := mosquitto.Import(args[0], opts)
			if err != nil {
				return err
			}
			report := imported{Result: result, Output: output, Problems: problemsOf(result.Config), Steps: moveSteps(output, result.Files)}
			out, reportTo := cmd.OutOrStdout(), cmd.OutOrStdout()
			switch {
			case output != "":
				err = writeImported(output, args[0], result, force)
			case asJSON:
			case isTerminal(out):
				_, err = fmt.Fprintln(out, result.Shown)
			default:
				reportTo = cmd.ErrOrStderr()
				_, err = io.WriteString(out, result.Config)
			}
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(out, report)
			}
			report.print(reportTo)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&output, "output", "o", "", "write the configuration to this `file`")
	flags.BoolVar(&force, "force", false, "replace that file if it exists, keeping its data folder")
	flags.StringVar(&opts.Version, "from", "", "Mosquitto's `version`, such as 1.6, 2.0 or 2.1 (default: any of 2.x)")
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON, with no password in it")
	return cmd
}

// importDataDir returns --data-dir, or else the data folder of the file that is to be replaced.
func importDataDir(t *target, output string) (string, error) {
	dir := t.dataDir
	if dir == "" && output != "" {
		if old, err := weir.ReadConfig(output); err == nil {
			dir = old.Storage.Dir
		}
	}
	if dir == "" {
		return "", nil
	}
	return filepath.Abs(dir)
}

func writeImported(output, source string, result *mosquitto.Result, force bool) error {
	if old, err := os.Stat(output); err == nil {
		if from, err := os.Stat(source); err == nil && os.SameFile(old, from) {
			return fmt.Errorf("%s is Mosquitto's own file: write to another", output)
		} else if !force {
			return fmt.Errorf("%s exists already: add --force to replace it", output)
		}
	}
	mode := fs.FileMode(0o644)
	if result.Config != result.Shown {
		mode = safefile.SecretMode(output)
	}
	return safefile.Replace(output, []byte(result.Config), mode)
}

func problemsOf(text string) []string {
	var config weir.Config
	err := toml.Unmarshal([]byte(text), &config)
	if err == nil {
		err = config.Check()
	}
	if err == nil {
		return []string{}
	}
	return strings.Split(err.Error(), "\n")
}

// moveSteps returns what follows an import: on a packaged gateway, or on any other.
func moveSteps(output string, files []string) []string {
	if output == "" {
		if _, err := os.Stat(filepath.Dir(systemConfig)); err == nil {
			return []string{"Run this again with sudo, and --output " + systemConfig + " --force"}
		}
		return []string{"Run this again with --output weir.toml"}
	}
	if path, _ := filepath.Abs(output); path != systemConfig {
		config := " --config " + shellWord(output)
		return []string{"weir doctor" + config, "sudo systemctl stop mosquitto", "weir serve" + config}
	}
	var steps []string
	if service, err := user.Lookup(serviceUser); err == nil {
		steps = grants(service, files, "/home/", "/root/", "/tmp/", "/var/tmp/") // as the unit has it
	}
	return append(steps, "sudo -u "+serviceUser+" weir doctor", "sudo systemctl disable --now mosquitto",
		"sudo systemctl enable weir && sudo systemctl restart weir", "sudo weir status")
}

// grants returns the commands that let a user read files, from outside the unseen folders. They work
// through groups, and so take nothing from Mosquitto, which can be started again.
func grants(to *user.User, files []string, unseen ...string) (commands []string) {
	groups, _ := to.GroupIds() // without them a command may be needless
	add := func(format string, args ...any) {
		if command := fmt.Sprintf(format, args...); !slices.Contains(commands, command) {
			commands = append(commands, command)
		}
	}
	allow := func(path string) {
		info, err := os.Stat(path)
		if err != nil {
			return // it is among the problems
		}
		right, letter := fs.FileMode(0o4), "r"
		if info.IsDir() {
			right, letter = 0o1, "x"
		}
		owner := info.Sys().(*syscall.Stat_t)
		gid := fmt.Sprint(owner.Gid)
		if info.Mode()&right != 0 || fmt.Sprint(owner.Uid) == to.Uid {
			return
		}
		// A person's group, or root's, opens far more than this file.
		if group, err := user.LookupGroupId(gid); err == nil && !slices.Contains(groups, gid) && (group.Name == "mosquitto" || group.Name == "ssl-cert") {
			add("sudo usermod -aG %s %s", group.Name, shellWord(to.Username))
		} else if !slices.Contains(groups, gid) {
			add("sudo chgrp %s %s", shellWord(to.Username), shellWord(path))
		}
		if info.Mode()&(right<<3) == 0 {
			add("sudo chmod g+%s %s", letter, shellWord(path))
		}
	}
	for _, file := range files {
		target, _ := filepath.EvalSymlinks(file)
		if slices.ContainsFunc(unseen, func(dir string) bool { return strings.HasPrefix(target, dir) }) {
			add("sudo cp %s %s  # and name the copy in weir.toml: the service cannot see that folder", shellWord(file), filepath.Dir(systemConfig))
			continue
		}
		for _, path := range []string{file, target} {
			for ; len(path) > 1; path = filepath.Dir(path) {
				allow(path)
			}
		}
	}
	return commands
}

func (r imported) print(w io.Writer) {
	say := func(format string, args ...any) { fmt.Fprintln(w, printable(fmt.Sprintf(format, args...))) }
	file, counts := "", map[mosquitto.Verdict]int{}
	for _, line := range r.Lines {
		if counts[line.Verdict]++; line.File != file {
			file = line.File
			say("%s", file)
		}
		if say("%5d  %-11s  %s", line.Number, line.Verdict, line.Text); line.Note != "" {
			say("%22s%s", "", line.Note)
		}
	}
	say("%d kept, %d changed, %d unsupported", counts[mosquitto.Kept], counts[mosquitto.Changed], counts[mosquitto.Unsupported])
	list := func(heading, bullet string, items []string) {
		if len(items) > 0 {
			fmt.Fprintf(w, "\n%s\n", printable(heading))
		}
		for _, item := range items {
			say("  %s%s", bullet, item)
		}
	}
	list("Good to know:", "- ", r.Notes)
	list("LEFT OUT:", "- ", r.LeftOut)
	list("WEIR WILL NOT START until these are put right:", "- ", r.Problems)
	if r.Output != "" {
		list("Wrote "+r.Output+". Next:", "", r.Steps)
	} else {
		list("Next:", "", r.Steps)
	}
}
