package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"weir"
	"weir/broker/auth"
	"weir/internal/safefile"
	"weir/internal/textfile"
)

type passwdFlags struct {
	file                                   string
	remove, list, batch, upgrade, portable bool
}

func newPasswd(t *target) *cobra.Command {
	var f passwdFlags
	cmd := destructive(command(t, "passwd [USER]", "Set a user's password, or list or remove users", f.run))
	cmd.Example = `  weir passwd press-1                        # asks for the password
  echo "$SECRET" | weir passwd press-1
  weir passwd --batch < sensors.txt          # USER:PASSWORD lines
  weir passwd --delete press-1`
	flags := cmd.Flags()
	flags.StringVar(&f.file, "file", "", "the password `file` (default: auth.password_file of --config)")
	flags.BoolVar(&f.remove, "delete", false, "remove the user")
	flags.BoolVar(&f.list, "list", false, "list the users")
	flags.BoolVar(&f.batch, "batch", false, "read USER:PASSWORD lines from standard input")
	flags.BoolVar(&f.upgrade, "upgrade", false, "hash the file's plain passwords")
	flags.BoolVar(&f.portable, "portable", false, "write PBKDF2, which every Mosquitto 2 reads, and not Argon2id")
	cmd.MarkFlagsMutuallyExclusive("delete", "list", "batch", "upgrade")
	return cmd
}

func (f *passwdFlags) run(r *run) error {
	user := r.args[0]
	if (user == "") != (f.list || f.batch || f.upgrade) {
		return errors.New("name one user, or give --list, --batch or --upgrade")
	}
	if f.file == "" {
		config, err := r.read()
		if err != nil {
			return err
		} else if f.file = weir.Locate(config.Auth.PasswordFile); f.file == "" {
			return errors.New(`name the file with --file, or give a --config that has password_file under [auth]`)
		}
	}
	if f.list {
		lines, err := readLines(f.file)
		users := []string{}
		for _, line := range lines {
			if user, _, ok := auth.CutAccount(line); ok {
				users = append(users, user)
			}
		}
		return show(r, users, err, func(out table) {
			for _, user := range users {
				out.row(user)
			}
		})
	}
	passwords, err := f.gather(r, user)
	if err != nil {
		return err
	}
	changed, err := f.edit(r, user, passwords)
	return show(r, map[string]int{"changed": changed}, err, func(out table) {
		out.row(fmt.Sprintf("%s %s %s", cmp.Or(user, counted(changed, "user")), map[bool]string{true: "removed from", false: "changed in"}[f.remove], f.file))
	})
}

func readLines(path string) ([]string, error) {
	text, err := textfile.Read(path)
	return slices.Collect(strings.Lines(string(text))), err
}

// gather returns the users to set, each with its password.
func (f *passwdFlags) gather(r *run, user string) (passwords [][2]string, err error) {
	switch {
	case f.remove:
		return nil, r.confirm("Remove the user %s, and disconnect its clients?", user)
	case f.upgrade:
		return nil, nil
	case !f.batch && auth.CheckUser(user) != nil:
		return nil, auth.CheckUser(user)
	case !f.batch && isTerminal(r.InOrStdin()):
		password, err := promptTwice(r)
		return [][2]string{{user, password}}, err
	}
	text, err := io.ReadAll(transform.NewReader(r.InOrStdin(), unicode.BOMOverride(transform.Nop)))
	for i, line := range strings.Split(string(text), "\n") {
		name, password := user, strings.TrimSuffix(line, "\r")
		if password == "" {
			continue
		} else if f.batch {
			name, password, _ = strings.Cut(password, ":")
		}
		if bad := auth.CheckUser(name); bad != nil || password == "" {
			return nil, fmt.Errorf("line %d: %w", i+1, cmp.Or(bad, errors.New("it is not USER:PASSWORD")))
		}
		passwords = append(passwords, [2]string{name, password})
	}
	if err == nil && (passwords == nil || len(passwords) > 1 && !f.batch) {
		err = errors.New("standard input must hold the password, on one line")
	}
	return passwords, err
}

func promptTwice(r *run) (string, error) {
	var typed [2][]byte
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(r.ErrOrStderr(), prompt)
		var err error
		typed[i], err = term.ReadPassword(int(os.Stdin.Fd()))
		if fmt.Fprintln(r.ErrOrStderr()); cmp.Or(err, r.Context().Err()) != nil {
			return "", cmp.Or(err, r.Context().Err())
		}
	}
	if len(typed[0]) == 0 || string(typed[0]) != string(typed[1]) {
		return "", errors.New("the passwords are empty or differ, so nothing was changed")
	}
	return string(typed[0]), nil
}

// edit rewrites the file, keeping its comments and its order.
func (f *passwdFlags) edit(r *run, user string, passwords [][2]string) (changed int, err error) {
	unlock, err := safefile.Lock(filepath.Dir(f.file))
	if err != nil {
		return 0, err
	}
	defer unlock()
	lines, err := readLines(f.file)
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || passwords == nil) {
		return 0, err
	}
	at := map[string]int{}
	for i, line := range lines {
		name, secret, ok := auth.CutAccount(line)
		if lines[i] = strings.TrimRight(line, "\r\n") + "\n"; !ok {
			continue
		}
		if at[name] = i; f.remove && name == user {
			lines[i], changed = "", changed+1
		} else if f.upgrade && secret != "" && !auth.LooksHashed(secret) {
			passwords = append(passwords, [2]string{name, secret})
		}
	}
	if f.remove && changed == 0 {
		return 0, fmt.Errorf("%s has no user %q", f.file, user)
	}
	bar := r.bar(uint64(len(passwords)), count[uint64])
	defer bar.clear()
	for _, pair := range passwords {
		if _, known := at[pair[0]]; !known {
			at[pair[0]], lines = len(lines), append(lines, "")
		}
		lines[at[pair[0]]], changed = pair[0]+":"+auth.Hash(pair[1], f.portable)+"\n", changed+1
		if bar.add(1); r.Context().Err() != nil {
			return 0, r.Context().Err()
		}
	}
	return changed, safefile.Replace(f.file, []byte(strings.Join(lines, "")), safefile.SecretMode(f.file))
}
