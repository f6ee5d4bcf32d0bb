// Package console is the web console: plain files, which manage a gateway
// through its API.
//
// The files hold nothing secret, so they need no login. They take no memory until
// the first is asked for, and then only their compressed size.
package console

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"
)

// policy lets the page use its own files and its own origin, and nothing else.
// With no trusted type to be had, the browser also refuses to parse any string as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed web
var web embed.FS

type file struct {
	name, digest string
	gzipped      []byte
}

// files has each by its URL's path. They are compressed once, as a compressor
// takes a megabyte and anybody may ask.
var files = sync.OnceValue(func() map[string]file {
	all := map[string]file{}
	var out bytes.Buffer
	compressor, _ := gzip.NewWriterLevel(&out, gzip.BestCompression) // the level is valid
	// Nothing here can fail: it is all in memory.
	_ = fs.WalkDir(web, "web", func(name string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() {
			data, _ := web.ReadFile(name)
			out.Reset()
			compressor.Reset(&out)
			_, _ = compressor.Write(data)
			_ = compressor.Close()
			digest := sha256.Sum256(data)
			all[strings.TrimSuffix(strings.TrimPrefix(name, "web"), "index.html")] = file{name, hex.EncodeToString(digest[:12]), bytes.Clone(out.Bytes())}
		}
		return nil
	})
	return all
})

// Serve answers a request for one of the console's files.
func Serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	f, found := files()[r.URL.Path]
	if !found {
		http.NotFound(w, r)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this is the console, which takes GET: messages go to /api/", http.StatusMethodNotAllowed)
		return
	}
	body, tag := f.gzipped, f.digest
	if takesGzip(r) {
		tag += "-gzip"
		header.Set("Content-Encoding", "gzip")
	} else {
		body, _ = web.ReadFile(f.name) // it was there for the walk
	}
	header.Set("Content-Type", mediaType(f.name))
	header.Set("ETag", strconv.Quote(tag))
	header.Set("Cache-Control", "no-cache") // so that an upgrade shows at once
	header.Add("Vary", "Accept-Encoding")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
}

// mediaType does without package mime, which would load the system's tables, and believe them.
func mediaType(name string) string {
	return map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}[path.Ext(name)] + "; charset=utf-8"
}

func takesGzip(r *http.Request) bool {
	for offer := range strings.SplitSeq(strings.ToLower(r.Header.Get("Accept-Encoding")), ",") {
		if coding, weight, weighted := strings.Cut(strings.ReplaceAll(offer, " ", ""), ";q="); coding == "gzip" {
			return !weighted || strings.Trim(weight, "0.") != ""
		}
	}
	return false
}
