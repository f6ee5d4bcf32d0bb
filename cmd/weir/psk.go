package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"weir/broker/mqttsn/psk"
	"weir/internal/safefile"
	"weir/internal/textfile"
)

// keyFile is the file that the psk commands are about.
type keyFile struct {
	target *target
	path   string
}

func newPSK(t *target) *cobra.Command {
	f := &keyFile{target: t}
	cmd := &cobra.Command{
		Use:   "psk",
		Short: "Add and remove the pre-shared keys of DTLS sensors",
		Long:  "Add and remove the pre-shared keys of DTLS sensors. A running gateway takes the change\nby itself, and disconnects a sensor whose key has gone or changed.",
	}
	cmd.PersistentFlags().StringVarP(&f.path, "file", "f", "", "the key `file` (default: the psk_file of --config)")
	cmd.AddCommand(f.newAdd(), f.newRemove(), f.newList())
	return cmd
}

func (f *keyFile) newAdd() *cobra.Command {
	var given, replace bool
	cmd := &cobra.Command{
		Use:   "add IDENTITY...",
		Short: "Make a key for each identity, and print it once, as identity:hexkey",
		Example: `  weir psk add -c weir.toml pump-1 pump-2
  weir psk add --file sensors.psk --stdin meter-7 < meter-7.hex`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, identities []string) error {
			keys, err := newKeys(cmd.InOrStdin(), identities, given)
			if err != nil {
				return err
			}
			err = f.edit(identities, keys, func(identity string, found bool) error {
				if found && !replace {
					return fmt.Errorf("%q has a key already: give --replace to change it", identity)
				}
				return nil
			})
			for i := 0; err == nil && !given && i < len(identities); i++ {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s:%x\n", identities[i], keys[identities[i]])
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&given, "stdin", false, "take the sensor's own key, in hexadecimal, from standard input")
	cmd.Flags().BoolVar(&replace, "replace", false, "change the key of an identity that has one")
	return cmd
}

func newKeys(in io.Reader, identities []string, given bool) (psk.Keys, error) {
	keys := psk.Keys{}
	for _, identity := range identities {
		if err := psk.CheckIdentity(identity); err != nil {
			return nil, fmt.Errorf("%.80q: %w", identity, err)
		} else if keys[identity] != nil {
			return nil, fmt.Errorf("%q is given twice", identity)
		}
		keys[identity] = make([]byte, psk.KeySize)
		_, _ = rand.Read(keys[identity]) // it never fails
	}
	if !given {
		return keys, nil
	}
	if len(identities) > 1 {
		return nil, errors.New("--stdin is for one identity: sensors should not share a key")
	}
	digits, err := io.ReadAll(io.LimitReader(in, 4<<10))
	if err == nil {
		keys[identities[0]], err = psk.ParseKey(string(digits))
	}
	return keys, err
}

func (f *keyFile) newRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "remove IDENTITY...",
		Short: "Remove keys",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, identities []string) error {
			return f.edit(identities, nil, func(identity string, found bool) error {
				if !found {
					return fmt.Errorf("%q has no key in %s", identity, f.path)
				}
				return nil
			})
		},
	}
}

func (f *keyFile) newList() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the identities, without their keys",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.find(); err != nil {
				return err
			}
			keys, err := psk.Load(f.path)
			if err != nil {
				return err
			}
			identities := slices.AppendSeq([]string{}, maps.Keys(keys))
			if slices.Sort(identities); asJSON {
				return printJSON(cmd.OutOrStdout(), identities)
			}
			for _, identity := range identities {
				fmt.Fprintln(cmd.OutOrStdout(), printable(identity))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

// find takes the path from the configuration, unless it was given.
func (f *keyFile) find() error {
	if f.path != "" {
		return nil
	}
	config, err := f.target.read()
	if err != nil {
		return err
	}
	for _, l := range config.Listeners {
		if l.PSKFile != "" && f.path != "" && l.PSKFile != f.path {
			return fmt.Errorf("the listeners have both %s and %s: choose one with --file", f.path, l.PSKFile)
		} else if l.PSKFile != "" {
			f.path = l.PSKFile
		}
	}
	if f.path == "" {
		return errors.New("give --file, or the --config of a gateway whose listener has a psk_file")
	}
	return nil
}

// edit sets the keys of identities, and removes those that have none. It changes
// nothing unless check allows each.
func (f *keyFile) edit(identities []string, keys psk.Keys, check func(identity string, found bool) error) error {
	if err := f.find(); err != nil {
		return err
	}
	unlock, err := safefile.Lock(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	defer unlock()
	data, err := textfile.Read(f.path)
	if err != nil && (keys == nil || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	text, found := psk.Edit(string(data), identities, keys)
	for _, identity := range identities {
		if err := check(identity, found[identity]); err != nil {
			return err
		}
	}
	return safefile.Replace(f.path, []byte(text), safefile.SecretMode(f.path))
}
