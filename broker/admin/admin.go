// Package admin is the management API: HTTP and JSON, on a socket in the data
// folder, which only the folder's owner can open.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	socketName = "weir.sock"
	// maxSocketPath is the longest path that a socket's address holds.
	maxSocketPath = 103
	// StatusPath gives the gateway's status.
	StatusPath = "/api/status"
)

// withSocket calls use with a path to the folder's socket that is short enough
// for a socket's address, however long the folder's is.
func withSocket(dir string, use func(path string) error) error {
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), socketName))
}

// Server serves the API.
type Server struct {
	// Mux takes the API's handlers, before Serve.
	Mux *http.ServeMux

	http     *http.Server
	listener *net.UnixListener
	path     string
}

// Listen makes the socket. The caller must hold the folder's lock, as any
// socket that is there is taken to be left from a crash.
func Listen(dir string) (*Server, error) {
	s := &Server{Mux: http.NewServeMux(), path: filepath.Join(dir, socketName)}
	s.http = &http.Server{Handler: s.Mux, ReadHeaderTimeout: 10 * time.Second}
	_ = os.Remove(s.path) // Listen says so if it is still there
	err := withSocket(dir, func(path string) (err error) {
		s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the control socket: %w", err)
	}
	s.listener.SetUnlinkOnClose(false)
	if err := os.Chmod(s.path, 0o600); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Serve answers requests until Close.
func (s *Server) Serve() { _ = s.http.Serve(s.listener) }

// Close removes the socket.
func (s *Server) Close() { _, _, _ = s.http.Close(), s.listener.Close(), os.Remove(s.path) }

// JSON returns a handler that answers with what get returns.
func JSON[T any](get func() T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(get()) // the caller has gone
	}
}

// ErrNotRunning means that no gateway is using the data folder.
var ErrNotRunning = errors.New("no gateway is running")

// Get asks the gateway that uses a data folder.
func Get[T any](ctx context.Context, dir, path string) (answer T, err error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = withSocket(dir, func(socket string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
			return err
		})
		return conn, err
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://weir"+path, nil)
	if err != nil {
		return answer, err
	}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return answer, fmt.Errorf("%w on the data folder %s", ErrNotRunning, dir)
	} else if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the gateway answered %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
