package main

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/internal/pki"
)

const year = weir.Duration(365 * 24 * time.Hour)

// certFlags is what the cert commands share.
type certFlags struct {
	dir    string
	asJSON bool
}

// certificate is how one is shown.
type certificate struct {
	Name     string    `json:"name"`
	Kind     string    `json:"kind"`
	Serial   string    `json:"serial"`
	Hosts    []string  `json:"hosts,omitempty"`
	Expires  time.Time `json:"expires"`
	Revoked  time.Time `json:"revoked,omitzero"`
	CertFile string    `json:"cert_file,omitempty"`
	KeyFile  string    `json:"key_file,omitempty"`
}

func describeCertificate(cert *x509.Certificate, files pki.Files) certificate {
	c := certificate{
		Name: cert.Subject.CommonName, Kind: "client", Serial: pki.Serial(cert), Hosts: pki.Hosts(cert),
		Expires: cert.NotAfter, CertFile: files.Cert, KeyFile: files.Key,
	}
	if cert.IsCA {
		c.Kind = "CA"
	} else if len(c.Hosts) > 0 {
		c.Kind = "server"
	}
	return c
}

func newCert() *cobra.Command {
	var f certFlags
	cmd := &cobra.Command{
		Use:   "cert",
		Short: "Make a site's CA, and issue and revoke its certificates",
		Example: `  weir cert ca
  weir cert server gateway.plant.example 192.168.1.10
  weir cert client press-1 press-2
  weir cert revoke press-2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&f.dir, "dir", "certs", "the CA's `folder`, where certificates are written too")
	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.AddCommand(f.newCA(), f.newServer(), f.newClient(), f.newRevoke(), f.newList())
	return cmd
}

func (f *certFlags) open() (*pki.Authority, error) {
	dir, err := filepath.Abs(f.dir) // the paths that are printed go into a configuration file
	if err != nil {
		return nil, err
	}
	ca, err := pki.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: make a CA with weir cert ca, or give the --dir that has one", err)
	}
	return ca, err
}

// show prints certificates, and for people the advice after them.
func (f *certFlags) show(w io.Writer, certs []certificate, advice string) error {
	if f.asJSON {
		return printJSON(w, append([]certificate{}, certs...))
	}
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if len(certs) > 0 {
		t.row("NAME", "KIND", "STATE", "SERIAL", "HOSTS")
	}
	for _, c := range certs {
		state := "valid until " + pki.Day(c.Expires)
		if !c.Revoked.IsZero() {
			state = "revoked on " + pki.Day(c.Revoked)
		} else if c.Expires.Before(time.Now()) {
			state = "expired on " + pki.Day(c.Expires)
		}
		t.row(c.Name, c.Kind, state, c.Serial, cmp.Or(strings.Join(c.Hosts, ", "), "-"))
	}
	for line := range strings.Lines(advice) {
		t.row(strings.TrimSuffix(line, "\n"))
	}
	return t.Flush()
}

func lifeFlag(cmd *cobra.Command, life *weir.Duration, byDefault weir.Duration) {
	cmd.Flags().TextVar(life, "valid-for", byDefault, "how long it is valid: a `time` such as 90d")
	cmd.Flags().Lookup("valid-for").DefValue = fmt.Sprintf("%.0fd", time.Duration(byDefault).Hours()/24)
}

func (f *certFlags) newCA() *cobra.Command {
	var life weir.Duration
	cmd := &cobra.Command{
		Use:   "ca [NAME]",
		Short: "Make the CA: ca.pem, ca.key and an empty crl.pem",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ca, err := pki.Create(f.dir, append(args, "Weir site CA")[0], time.Duration(life))
			if errors.Is(err, pki.ErrExists) {
				return fmt.Errorf("%w, and a CA is never replaced: use that one, or give another --dir", err)
			} else if err != nil {
				return err
			}
			return f.show(cmd.OutOrStdout(), []certificate{describeCertificate(ca.Certificate, ca.Files)}, fmt.Sprintf(
				"\nEvery client needs %s. Whoever has %s can let anyone in, and the gateway does not need it.\nNext: weir cert server HOST, and weir cert client NAME", ca.Cert, ca.Key))
		},
	}
	lifeFlag(cmd, &life, 20*year)
	return cmd
}

// issuing completes a command that issues certificates.
func (f *certFlags) issuing(cmd *cobra.Command, requests func(args []string) []pki.Request, advice func(*pki.Authority, pki.Files) string) *cobra.Command {
	var life weir.Duration
	var renew, replace bool
	lifeFlag(cmd, &life, 10*year)
	cmd.Flags().BoolVar(&renew, "renew", false, "sign the existing key again")
	cmd.Flags().BoolVar(&replace, "force", false, "replace the existing key; its certificate stays valid until it is revoked")
	cmd.MarkFlagsMutuallyExclusive("renew", "force")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ca, err := f.open()
		if err != nil {
			return err
		}
		var made []certificate
		var failures []error
		var next string
		for _, r := range requests(args) {
			if r.Life = time.Duration(life); renew {
				r.Existing = pki.Renew
			} else if replace {
				r.Existing = pki.Replace
			}
			cert, files, err := ca.Issue(r)
			if errors.Is(err, pki.ErrExists) {
				err = fmt.Errorf("%w: add --renew to sign its key again, or --force to replace the key", err)
			}
			if failures = append(failures, err); err == nil {
				made, next = append(made, describeCertificate(cert, files)), advice(ca, files)
			}
		}
		return errors.Join(append(failures, f.show(cmd.OutOrStdout(), made, next))...)
	}
	return cmd
}

func (f *certFlags) newServer() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "server [HOST...]",
		Short: "Issue a listener's certificate, for the names and addresses that clients dial",
		Long: `Issue a listener's certificate, for the names and addresses that clients dial: by default
this machine's host name. It is valid for localhost, 127.0.0.1 and ::1 as well.`,
	}
	cmd.Flags().StringVar(&name, "name", "server", "the certificate's common `name`, and that of its files")
	return f.issuing(cmd, func(hosts []string) []pki.Request {
		if own, err := os.Hostname(); len(hosts) == 0 && err == nil {
			hosts = []string{own}
		}
		return []pki.Request{{Name: name, Hosts: append(strings.Split(strings.Join(hosts, ","), ","), "localhost", "127.0.0.1", "::1")}}
	}, func(ca *pki.Authority, files pki.Files) string {
		return fmt.Sprintf("\nLet the gateway's user read the key. This listener admits the CA's clients:\n\n[[listener]]\nurl = \"mqtts://0.0.0.0:8883\"\n"+
			"cert_file = %q\nkey_file = %q\nclient_ca_file = %q\ncrl_file = %q", files.Cert, files.Key, ca.Cert, ca.CRL)
	})
}

func (f *certFlags) newClient() *cobra.Command {
	return f.issuing(&cobra.Command{
		Use:   "client NAME...",
		Short: "Issue clients' certificates, whose names are their users in the ACL",
		Args:  cobra.MinimumNArgs(1),
	}, func(names []string) (requests []pki.Request) {
		for _, name := range names {
			requests = append(requests, pki.Request{Name: name})
		}
		return requests
	}, func(ca *pki.Authority, files pki.Files) string {
		return fmt.Sprintf("\nA client needs the CA's certificate, and its own with its key:\n  weir pub --url mqtts://localhost --ca-file %s --cert-file %s --key-file %s test hello",
			shellWord(ca.Cert), shellWord(files.Cert), shellWord(files.Key))
	})
}

func (f *certFlags) newRevoke() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME|SERIAL|FILE",
		Short: "Add a certificate to crl.pem, or all those with a name",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ca, err := f.open()
			if err != nil {
				return err
			}
			added, err := ca.Revoke(args[0])
			if err != nil {
				return err
			}
			var certs []certificate
			advice := "It was revoked already."
			for _, cert := range added {
				c := describeCertificate(cert, pki.Files{})
				c.Revoked = time.Now().UTC().Truncate(time.Second)
				certs, advice = append(certs, c), fmt.Sprintf("\nThis takes effect on each listener whose crl_file is %s, or a fresh copy of it.", ca.CRL)
			}
			return f.show(cmd.OutOrStdout(), certs, advice)
		},
	}
}

func (f *certFlags) newList() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the CA and what it has issued",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ca, err := f.open()
			if err != nil {
				return err
			}
			issued, err := ca.Issued()
			if err != nil {
				return err
			}
			certs := []certificate{describeCertificate(ca.Certificate, pki.Files{})}
			for _, cert := range issued {
				c := describeCertificate(cert.Certificate, pki.Files{})
				c.Revoked = cert.Revoked
				certs = append(certs, c)
			}
			return f.show(cmd.OutOrStdout(), certs, "")
		},
	}
}

// shellWord quotes text for a command that is to be pasted.
func shellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
