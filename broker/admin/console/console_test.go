package console

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func request(method, path string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	Serve(w, r)
	return w
}

func TestEveryFileIsServedPlainOrCompressedAndRevalidates(t *testing.T) {
	var plainSize, gzippedSize int
	for path := range files() {
		plain, gzipped := request(http.MethodGet, path), request(http.MethodGet, path, "Accept-Encoding", "br, gzip")
		plainSize, gzippedSize = plainSize+plain.Body.Len(), gzippedSize+gzipped.Body.Len()
		reader, err := gzip.NewReader(gzipped.Body)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		if unpacked, _ := io.ReadAll(reader); len(unpacked) == 0 || !bytes.Equal(unpacked, plain.Body.Bytes()) {
			t.Errorf("%s differs when it is compressed", path)
		}
		header := gzipped.Header()
		if strings.HasPrefix(header.Get("Content-Type"), ";") || header.Get("Content-Security-Policy") != policy || header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s has the headers %v", path, header)
		}
		if code := request(http.MethodGet, path, "Accept-Encoding", "gzip", "If-None-Match", header.Get("ETag")).Code; code != http.StatusNotModified {
			t.Errorf("%s with its ETag gets %d", path, code)
		}
		if code := request(http.MethodGet, path, "If-None-Match", header.Get("ETag")).Code; code != http.StatusOK {
			t.Errorf("%s with the other encoding's ETag gets %d", path, code)
		}
	}
	if t.Logf("%d bytes, and %d compressed", plainSize, gzippedSize); plainSize == 0 || gzippedSize > 64<<10 {
		t.Error("the console is empty, or too large for a slow link")
	}
}

func TestOnlyItsFilesAreServed(t *testing.T) {
	for _, path := range []string{"/lib", "/lib/", "/../console.go", "/web/main.js", "/types.d.ts"} {
		if code := request(http.MethodGet, path).Code; code != http.StatusNotFound {
			t.Errorf("%s gets %d", path, code)
		}
	}
	if code := request(http.MethodPost, "/").Code; code != http.StatusMethodNotAllowed {
		t.Errorf("a POST gets %d", code)
	}
}

func TestGzipIsUsedOnlyIfItIsAccepted(t *testing.T) {
	for accept, want := range map[string]string{"": "", "identity": "", "gzip;q=0": "", "br, gzip; q=0.0": "", "GZIP;q=0.5": "gzip", "gzip;q=1.0": "gzip"} {
		if got := request(http.MethodGet, "/", "Accept-Encoding", accept).Header().Get("Content-Encoding"); got != want {
			t.Errorf("%q gets %q", accept, got)
		}
	}
}
