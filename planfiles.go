package weir

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weir/broker/transport"
	"weir/internal/textfile"
)

// credentialPrefix, in place of a path, names one of systemd's credentials.
const credentialPrefix = "credential:"

// Locate returns the path of a file that a setting names.
func Locate(path string) string {
	if name, ok := strings.CutPrefix(path, credentialPrefix); ok {
		return filepath.Join(cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), "/run/credentials/weir.service"), name)
	}
	return path
}

// stamp changes whenever a file does. It is zero for one that is not there.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func stampOf(path string) stamp {
	var stat unix.Stat_t
	_ = unix.Stat(Locate(path), &stat) // reading it says what is wrong
	return stamp{stat.Ino, stat.Size, stat.Ctim}
}

// read returns the text of a file that a setting names, and notes the file, so
// that a change to it brings a reload. After a failure it returns nil.
func (p *plan) read(key, path string) []byte {
	text, known := p.files[path]
	if !known {
		p.stamps[path] = stampOf(path)
		var err error
		if text, err = textfile.Read(Locate(path)); !p.check(key, err) {
			return nil
		}
		p.files[path] = text
	}
	return append([]byte{}, text...)
}

// secret returns a password that a setting gives, or that its file holds.
func (p *plan) secret(key, inline, path string) string {
	if path == "" {
		return inline
	}
	text := p.read(key+"_file", path)
	secret := bytes.Trim(text, "\r\n")
	switch {
	case inline != "":
		p.failf(key+"_file", "set either this or the setting without _file")
	case text != nil && (len(secret) == 0 || bytes.ContainsAny(secret, "\r\n")):
		p.failf(key+"_file", "%s must hold the password alone, on one line", path)
	}
	return string(secret)
}

// certificates reads a file of PEM certificates.
func (p *plan) certificates(key, path string) (*x509.CertPool, []*x509.Certificate) {
	text := p.read(key, path)
	if text == nil {
		return nil, nil
	}
	pool, certs, err := transport.ParsePool(path, text)
	p.check(key, err)
	return pool, certs
}

func (p *plan) keyPair(key, certFile, keyFile string) []tls.Certificate {
	switch {
	case certFile == "" && keyFile == "":
	case certFile == "":
		p.failf(key+".key_file", "it needs cert_file beside it")
	case keyFile == "":
		p.failf(key+".cert_file", "it needs key_file beside it")
	default:
		cert, private := p.read(key+".cert_file", certFile), p.read(key+".key_file", keyFile)
		if cert == nil || private == nil {
			break
		}
		pair, err := transport.ParseKeyPair(certFile, keyFile, cert, private)
		if p.check(key+".cert_file", err) && !slices.ContainsFunc(p.expiries, func(e Expiry) bool { return e.File == certFile }) {
			p.expiries = append(p.expiries, Expiry{certFile, pair[0].Leaf.NotAfter})
		}
		return pair
	}
	return nil
}

// checkEach is check for an error that joins one for each bad line of a file.
func (p *plan) checkEach(key string, err error) {
	if joined := (interface{ Unwrap() []error })(nil); errors.As(err, &joined) {
		for _, each := range joined.Unwrap() {
			p.checkEach(key, each)
		}
	} else {
		p.check(key, err)
	}
}
