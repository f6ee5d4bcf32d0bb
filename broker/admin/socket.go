package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
)

const (
	// SocketName is the socket's name in the data folder.
	SocketName = "weir.sock"
	// maxSocketPath is the longest path that a socket's address holds.
	maxSocketPath = 103
)

// withSocket calls use with a path to the folder's socket that is short enough
// for a socket's address, however long the folder's is.
func withSocket(dir string, use func(path string) error) error {
	if path := filepath.Join(dir, SocketName); len(path) <= maxSocketPath {
		return use(path)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), SocketName))
}

// listen makes the socket, in place of any that a crash has left.
func listen(dir string) (l *net.UnixListener, err error) {
	path := filepath.Join(dir, SocketName)
	_ = os.Remove(path) // ListenUnix says so if it is still there
	err = withSocket(dir, func(path string) (err error) {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the control socket: %w", err)
	}
	l.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// ErrNotRunning means that no gateway is using the data folder.
var ErrNotRunning = errors.New("no gateway is running")

// Post sends a body to a path of the gateway that uses a data folder. The caller must close the answer's.
func Post(ctx context.Context, dir, path string, body io.Reader) (*http.Response, error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = withSocket(dir, func(socket string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
			return err
		})
		return conn, err
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://weir"+Prefix+path, body)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w on the data folder %s", ErrNotRunning, dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("the data folder %s is another user's: run this as that user, or as root", dir)
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusOK:
		return response, nil
	}
	defer response.Body.Close()
	refusal := Failure{Error: response.Status}
	_ = json.NewDecoder(response.Body).Decode(&refusal) // or the status will do
	return nil, errors.New(refusal.Error)
}

// Open makes a call whose answer is a stream, which the caller must close.
func Open[Request any](ctx context.Context, dir, path string, arguments Request) (*http.Response, error) {
	body, err := json.Marshal(arguments)
	if err != nil {
		return nil, err
	}
	return Post(ctx, dir, path, bytes.NewReader(body))
}

// Call asks the gateway that uses a data folder.
func Call[Answer, Request any](ctx context.Context, dir, path string, arguments Request) (answer Answer, err error) {
	response, err := Open(ctx, dir, path, arguments)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
