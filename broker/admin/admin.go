// Package admin is the management API: HTTP and JSON, on a socket in the data
// folder, which only the folder's owner can open.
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
	"sync"
	"syscall"
	"time"
)

const (
	socketName = "weir.sock"
	// maxSocketPath is the longest path that a socket's address holds.
	maxSocketPath = 103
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
	mux      *http.ServeMux
	http     *http.Server
	listener *net.UnixListener
	path     string
	calls    sync.RWMutex // read-locked by each call
}

// Listen makes the socket. The caller must hold the folder's lock, as any
// socket that is there is taken to be left from a crash.
func Listen(dir string) (*Server, error) {
	s := &Server{mux: http.NewServeMux(), path: filepath.Join(dir, socketName)}
	s.http = &http.Server{Handler: s.mux, ReadHeaderTimeout: 10 * time.Second}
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

// Handle adds a call, before Serve. Its request and its answer are JSON.
func Handle[Request, Answer any](s *Server, path string, call func(context.Context, Request) (Answer, error)) {
	s.mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		s.calls.RLock()
		defer s.calls.RUnlock()
		var request Request
		var answer Answer
		err := json.NewDecoder(r.Body).Decode(&request)
		if err == nil || errors.Is(err, io.EOF) {
			answer, err = call(r.Context(), request)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // the caller has gone
	})
}

// Wait returns once the calls under way have ended. Call it after Close.
func (s *Server) Wait() {
	s.calls.Lock()
	defer s.calls.Unlock()
}

// ErrNotRunning means that no gateway is using the data folder.
var ErrNotRunning = errors.New("no gateway is running")

// Call asks the gateway that uses a data folder.
func Call[Answer, Request any](ctx context.Context, dir, path string, arguments Request) (answer Answer, err error) {
	body, err := json.Marshal(arguments)
	if err != nil {
		return answer, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = withSocket(dir, func(socket string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
			return err
		})
		return conn, err
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://weir"+path, bytes.NewReader(body))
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
		text, _ := io.ReadAll(response.Body) // what there is of it
		return answer, errors.New(string(bytes.TrimSpace(text)))
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
